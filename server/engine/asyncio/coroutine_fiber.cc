#include "server/engine/core/coroutine.h"
#include "server/engine/fibers/await.h"
#include "server/engine/fibers/binding.h"
#include "server/engine/fibers/fiber_group.h"
#include "server/engine/fibers/module.h"

namespace treadle::engine {
namespace {

using concurrent::Clock;

// Python gives a value and an exception, so that no frame of the engine's is in the traceback.
py::object ValueOrRaise(const py::tuple& outcome) {
  if (!outcome[1].is_none()) Raise(outcome[1]);
  return outcome[0];
}

class CoroutineFiber final : public fibers::Fiber {
 public:
  CoroutineFiber(engine::Scope& scope, py::object coroutine, std::function<TaskBody(Outcome)> then)
      : Fiber(fibers::Stack::kLarge),
        scope_(scope),
        job_(*scope.job),
        coroutine_(std::move(coroutine)),
        then_(std::move(then)) {}

  void Deliver(py::object value, const py::object& error) {
    Outcome awaited{.value = std::move(value)};
    if (error) awaited.error = {.exception = error, .timed_out = Clock::now() >= deadline_};
    // Or Python would warn of one that has never been awaited.
    Py_XDECREF(PyObject_CallMethod(coroutine_.ptr(), "close", nullptr));
    PyErr_Clear();
    ++scope_.returns;
    coroutine_ = variables_ = {};
    resume_(std::exchange(then_, nullptr)(std::move(awaited)));
  }

 private:
  void Run() noexcept override {
    const py::object variables = variables_;
    py::object value;
    if (PyErr_Occurred() == nullptr && PyContext_Enter(variables.ptr()) == 0) {
      value = py::reinterpret_steal<py::object>(fibers::Guarded([this] { return Drive(); }));
      if (Current() == nullptr) _exit(value ? 0 : 1);  // It has forked.
      PyContext_Exit(variables.ptr());
    }
    Deliver(std::move(value), py::reinterpret_steal<py::object>(PyErr_GetRaisedException()));
  }

  py::object Drive() {
    if (const double seconds = job_.options().item_timeout_seconds(); seconds > 0) {
      deadline_ = Clock::now() + concurrent::Seconds(seconds);
      SetDeadline(deadline_);
    }
    const py::object context = fibers::WrapRootContext(job_.context().WithDeadline(deadline_));
    return ValueOrRaise(CallPython("run_coroutine", coroutine_, context));
  }

  // From the time that it is delivered, the job may be gone.
  void OnSuspend(bool parks) override {
    if (parks && then_ != nullptr) job_.NoteAwaiting();
  }

  engine::Scope& scope_;  // `variables_` keeps it.
  Job& job_;
  py::object coroutine_;
  std::function<TaskBody(Outcome)> then_;
  py::object variables_ = Own(PyContext_CopyCurrent());
  std::function<void(TaskBody)> resume_ = job_.Hold();
  concurrent::Deadline deadline_ = concurrent::kNever;
};

}  // namespace

py::object AwaitHere(py::object value) {
  return IsCoroutine(value) ? ValueOrRaise(CallPython("await_here", value)) : std::move(value);
}

void AwaitCoroutine(Worker& worker, py::object coroutine, uint64_t item,
                    std::function<TaskBody(Outcome)> then) {
  Scope& scope = *worker.scope();
  if (scope.has_items) scope.index = static_cast<int64_t>(item);
  const std::shared_ptr<fibers::FiberGroup> fiber_group = fibers::CurrentFiberGroup();
  auto owned = std::make_unique<CoroutineFiber>(scope, std::move(coroutine), std::move(then));
  CoroutineFiber& fiber = *owned;
  fiber.SetItem(item + 1);
  std::unique_ptr<fibers::Fiber> unstarted = std::move(owned);
  try {
    fiber_group->Start(unstarted);
  } catch (const std::exception&) {
    fiber.Deliver({}, CurrentException());
  }
}

}  // namespace treadle::engine
