// The cores of treadle.asyncio's Future, Task, Handle and loop. Their methods are asyncio's, or are
// described in treadle_engine/parallel/native.pyi. Any attached thread may call any method; those
// that give an object may instead give null, with the exception set.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "server/engine/asyncio/work_queue.h"
#include "server/engine/routines/binding.h"

namespace treadle::engine::asyncio {

// The Python classes, which are set once, before any loop is made.
struct Kinds {
  py::handle future, handle, cancelled_error, invalid_state_error;
};
inline Kinds kinds;

struct Loop {
  void Open(const Arguments& arguments);
  py::object CreateFuture();
  py::object Alarm(const Arguments& arguments);
  py::object Schedule(const Arguments& arguments);
  void Watch(const Arguments& arguments);
  py::list Tasks();
  bool HasStepFrom(const Arguments& arguments);
  void Close();

  static Loop& Checked(py::handle object);

  std::shared_ptr<WorkQueue> queue;
  // Those that are unfinished, which it keeps alive.
  std::mutex mutex;
  absl::flat_hash_map<PyObject*, py::object> tasks;
};

struct Handle {
  void Cancel();
  bool Cancelled() { return cancelled; }
  py::object When() { return when ? when : py::none(); }
  py::object Context() { return context ? context : py::none(); }
  static void Run(Work& work);

  int Traverse(visitproc visit, void* arg) const {
    return VisitAll({loop, call, context}, visit, arg);
  }
  void Clear() { call = context = loop = {}; }

  py::object loop, context, when;
  PythonMutex mutex;
  py::object call;  // The callback, and then its arguments.
  WorkQueue::Alarm alarm;
  std::atomic<bool> cancelled = false;
};

struct Future {
  enum class State : uint8_t { kPending, kCancelled, kFailed, kSucceeded };

  void Attach(const Arguments& arguments);
  py::object GetLoop();
  bool Done() { return state != State::kPending; }
  bool Cancelled() { return state == State::kCancelled; }
  // The same for Python, whose code may then ask LostRace().
  bool AskDone() { return Look() != State::kPending; }
  bool AskCancelled() { return Look() == State::kCancelled; }
  bool LostRace();
  py::object Result();
  py::object Exception();
  py::object CancelledError();
  py::object CancelMessage() { return Cancelled() ? outcome : py::none(); }
  bool TrySetResult(const Arguments& arguments);
  bool TrySetException(const Arguments& arguments);
  bool Cancel(const Arguments& arguments);
  void AddDoneCallback(const Arguments& arguments);
  size_t RemoveDoneCallback(const Arguments& arguments);
  static PyObject* Next(PyObject* self);
  static void Finalize(PyObject* self);

  WorkQueue& queue();
  State Look();
  // Returns false if it is done already. Its alarm is cancelled, unless that is `from_alarm`.
  bool Settle(State end, py::object value, bool from_alarm = false);
  // Posts `work` once it is done.
  void Then(Work work);
  // What awaiting it raises, or null. It must be done.
  py::object Error();

  int Traverse(visitproc visit, void* arg) const;
  void Clear();

  py::object loop;
  PythonMutex mutex;
  std::atomic<State> state = State::kPending;
  std::atomic<bool> unretrieved = false;
  // It is a task that has ended in the step during which it was cancelled.
  std::atomic<bool> missed_cancel = false;
  py::object outcome;  // Its value, its exception, or the message of its cancellation.
  py::object traceback;
  py::object cancellation;  // What a task's coroutine raised, until somebody is given that.
  absl::InlinedVector<Work, 1> callbacks;
  const void* settled_by = nullptr;  // A stepper.
  concurrent::Deadline settled_at;
  WorkQueue::Alarm alarm;  // That which will give it its value, if any.
};

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): Python's classes do the dispatch.
struct Task : Future {
  void Start(const Arguments& arguments);
  bool Cancel(const Arguments& arguments);
  size_t Cancelling() { return cancels; }
  size_t Uncancel();
  bool CancelPending();
  py::object Coro() { return coroutine ? coroutine : py::none(); }
  py::object Context() { return context ? context : py::none(); }
  void BetweenSteps(const Arguments& arguments);
  void EndStep(const Arguments& arguments);

  int Traverse(visitproc visit, void* arg) const;
  void Clear();

  py::object coroutine, context;
  std::atomic<size_t> cancels = 0;

  // Under the mutex.
  py::object waiter;
  py::object cancel_message;  // Set while a cancellation has yet to reach the coroutine.
  py::object passed_message;  // That of one which has been passed on to `waiter`.
  bool cancelled_itself = false;
  bool concluded = false;
  bool busy = false;  // With a step, or with a call between two.
  std::vector<Work> deferred;

 private:
  static void Step(Work& work);
  static void Call(Work& work);
  Work NextStep(py::object error = {});
  // Returns false, having deferred `work`, if it is busy already.
  bool TryMarkBusy(Work& work);
  void MarkIdle();
  void Advance(const py::object& yielded);
  void Conclude(State end, py::object value);
  void Fail(py::object error);
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

// The future that this thread last found pending. It serves code that is in no step.
inline thread_local const Future* seen_pending = nullptr;

// Begins a step or callback. Returns false if it is in use, as it may be on another thread.
bool EnterContext(py::handle context);
void LeaveContext(py::handle context);
// Has the work tried again in a moment, when its context may be free.
void Postpone(WorkQueue& queue, Work& work);
// Takes the exception that is set to the loop's handler.
void ReportCallback(py::handle loop, py::handle callback);

void DefineFuture(py::module_& module);
void DefineTask(py::module_& module);

}  // namespace treadle::engine::asyncio
