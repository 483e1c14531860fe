// Awaits the coroutine that a call or an item has given, apart from the workers, so that its waits
// hold none.
#pragma once

#include <functional>
#include <memory>

#include "server/engine/core/failures.h"
#include "server/engine/core/scope.h"
#include "server/engine/core/task.h"

namespace treadle::engine {

inline bool IsCoroutine(py::handle value) { return PyCoro_CheckExact(value.ptr()) != 0; }

// How user code has ended.
struct Outcome {
  py::object value;
  std::optional<UserError> error;
};

// It keeps its job from ending until Finish(). One attached thread at a time may use it.
class PendingCoroutine {
 public:
  // It takes over the scope and the context of the worker's task, which must end with this turn.
  // `then` makes a new task of the outcome.
  PendingCoroutine(py::object coroutine, uint64_t item, std::function<TaskBody(Outcome)> then);

  py::handle coroutine() const { return coroutine_; }
  // The contextvars.Context to run it in.
  py::object variables() const { return variables_; }
  uint64_t item() const { return item_; }

  // Starts the item's timeout. The coroutine must be cancelled when this context ends.
  concurrent::Context Begin();
  // It is about to wait, so the daemon may send other jobs in its place.
  void NoteWaiting();
  // `error` is null if it has a value. From then on the job may be gone.
  void Finish(py::object value, const py::object& error);

 private:
  Scope& scope_ = *Scope::OfWorker();  // `variables_` keeps it.
  py::object coroutine_;
  const uint64_t item_;
  std::function<TaskBody(Outcome)> then_;
  py::object variables_ = Own(PyContext_CopyCurrent());
  std::function<void(TaskBody)> resume_;
  concurrent::Deadline deadline_ = concurrent::kNever;
};

// What runs coroutines. Workers call it.
class CoroutineRunner {
 public:
  virtual ~CoroutineRunner() = default;

  // Returns at once. It must come to Finish(), even if the coroutine cannot start.
  virtual void Start(std::unique_ptr<PendingCoroutine> coroutine) = 0;
  // Gives its value, or throws. The worker's slot is free while it waits.
  virtual py::object Await(const py::object& coroutine) = 0;
};

// As for PendingCoroutine.
void AwaitCoroutine(py::object coroutine, uint64_t item, std::function<TaskBody(Outcome)> then);

// For a task that cannot end meanwhile: `value`; or if that is a coroutine, what it gives.
py::object AwaitHere(py::object value);

}  // namespace treadle::engine
