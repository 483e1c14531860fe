#include "server/engine/asyncio/objects.h"
#include "server/engine/fibers/internals.h"

namespace treadle::engine::asyncio {
namespace {

// How long the step that a task is adopted in may keep others from starting.
constexpr auto kAdoptionTime = std::chrono::milliseconds(20);

py::handle Name(const char* text) { return Own(PyUnicode_InternFromString(text)).release(); }

bool CancelFuture(py::handle future, py::handle message) {
  static const py::handle kCancel = Name("cancel");
  return py::bool_(Own(PyObject_CallMethodOneArg(future.ptr(), kCancel.ptr(), message.ptr())));
}

// As PyIter_Send().
PySendResult ThrowInto(py::handle coroutine, py::handle error, PyObject** result) {
  static const py::handle kThrow = Name("throw");
  *result = PyObject_CallMethodOneArg(coroutine.ptr(), kThrow.ptr(), error.ptr());
  return *result != nullptr ? PYGEN_NEXT : PYGEN_ERROR;
}

bool IsA(py::handle error, py::handle kind) {
  return PyErr_GivenExceptionMatches(error.ptr(), kind.ptr()) != 0;
}

}  // namespace

void Task::Start(const Arguments& arguments) {
  const auto [to, body, variables, adopted] =
      arguments.Bind({"loop", "coroutine", "context", "adopted"}, 3);
  Loop& owner = Loop::Checked(to);
  if (loop) Throw(PyExc_RuntimeError, "the task has started already");
  if (!variables.is_none() && !PyContext_CheckExact(variables.ptr())) {
    Throw(PyExc_TypeError, "a contextvars.Context was expected");
  }
  context = variables.is_none() ? Own(PyContext_CopyCurrent()) : Borrow(variables);
  coroutine = Borrow(body);
  loop = Borrow(to);
  const py::handle self = Boxed<Task>::ObjectOf(*this);
  {
    concurrent::LockSoon(owner.mutex);
    const std::scoped_lock lock(std::adopt_lock, owner.mutex);
    owner.tasks.emplace(self.ptr(), Borrow(self));
  }
  busy = adopted.ptr() == Py_True;
  busy ? queue().HoldUntil(concurrent::Clock::now() + kAdoptionTime) : queue().Post(NextStep());
}

Work Task::NextStep(py::object error) {
  return {.run = &Step,
          .target = Borrow(Boxed<Task>::ObjectOf(*this).ptr()),
          .callback = std::move(error)};
}

bool Task::TryMarkBusy(Work& work) {
  const std::scoped_lock lock(mutex);
  if (busy) deferred.push_back(std::move(work));
  return !std::exchange(busy, true);
}

// The calls come first, as they would have if the task had been quicker.
void Task::MarkIdle() {
  std::unique_lock lock(mutex);
  std::optional<Work> step;
  while (!deferred.empty()) {
    std::vector<Work> works = std::exchange(deferred, {});
    lock.unlock();
    for (Work& work : works) {
      if (work.run == &Step) {
        step = std::move(work);
      } else {
        work.run(work);
      }
    }
    works.clear();
    lock.lock();
  }
  busy = false;
  lock.unlock();
  if (step) queue().Post(*std::move(step));
}

void Task::Call(Work& work) {
  const py::object result = Steal(PyObject_CallNoArgs(work.callback.ptr()));
  if (!result) ReportCallback(Boxed<Task>::Of(work.target).loop, work.callback);
}

void Task::BetweenSteps(const Arguments& arguments) {
  queue();
  Work work{.run = &Call,
            .target = Borrow(Boxed<Task>::ObjectOf(*this).ptr()),
            .callback = Borrow(arguments.Bind({"callback"})[0].ptr())};
  if (!TryMarkBusy(work)) return;
  Call(work);
  MarkIdle();
}

void Task::Step(Work& work) {
  const py::object self = work.target;
  Task& task = Boxed<Task>::Of(self);
  if (!task.TryMarkBusy(work)) return;
  if (!EnterContext(task.context)) {
    Postpone(task.queue(), work);
    return task.MarkIdle();
  }
  std::unique_lock lock(task.mutex);
  const py::object awaited = std::move(task.waiter);
  py::object message = std::move(task.cancel_message);
  py::object passed = std::move(task.passed_message);
  if (!message && awaited && Boxed<Future>::Of(awaited).missed_cancel) std::swap(message, passed);
  task.cancelled_itself = false;
  lock.unlock();

  PyObject* outer = fibers::SwapRunningTask(self.inc_ref().ptr());
  PyObject* result = nullptr;
  PySendResult how = PYGEN_ERROR;
  Py_XDECREF(Guarded([&] {
    py::object error = awaited ? Boxed<Future>::Of(awaited).Error() : std::move(work.callback);
    if (message && !(error && IsA(error, kinds.cancelled_error))) {
      error = message.is_none() ? kinds.cancelled_error() : kinds.cancelled_error(message);
    }
    how = error ? ThrowInto(task.coroutine, error, &result)
                : PyIter_Send(task.coroutine.ptr(), Py_None, &result);
    return py::none();
  }));
  py::object given = Steal(how == PYGEN_ERROR ? PyErr_GetRaisedException() : result);
  Py_XDECREF(fibers::SwapRunningTask(outer));
  LeaveContext(task.context);

  Unraisable([&] {
    if (how == PYGEN_NEXT) return task.Advance(given);
    how == PYGEN_RETURN ? task.Conclude(State::kSucceeded, std::move(given))
                        : task.Fail(std::move(given));
  });
  task.MarkIdle();
}

void Task::EndStep(const Arguments& arguments) {
  const auto [yielded, error] = arguments.Bind({"yielded", "error"});
  queue();
  error.is_none() ? Advance(Borrow(yielded)) : Fail(Borrow(error));
  MarkIdle();
  queue().HoldUntil({});
}

void Task::Advance(const py::object& yielded) {
  if (yielded.is_none()) return queue().Post(NextStep());
  py::object awaited = yielded;
  const Future* own = Boxed<Future>::If(awaited);
  if (own == nullptr || own == this || !own->loop.is(loop)) {
    awaited = Steal(PyObject_CallMethod(Boxed<Task>::ObjectOf(*this).ptr(), "_proxy_for", "(O)",
                                        yielded.ptr()));
    if (!awaited) return queue().Post(NextStep(Steal(PyErr_GetRaisedException())));
  }
  Future& future = Boxed<Future>::Checked(awaited);
  std::unique_lock lock(mutex);
  waiter = awaited;
  py::object message = std::move(cancel_message);
  passed_message = message;
  lock.unlock();
  future.Then(NextStep());
  if (!message || CancelFuture(awaited, message)) return;
  lock.lock();
  if (cancels > 0) std::swap(cancel_message, message);
  lock.unlock();
}

void Task::Fail(py::object error) {
  if (IsA(error, PyExc_StopIteration)) return Conclude(State::kSucceeded, error.attr("value"));
  if (IsA(error, kinds.cancelled_error)) {
    if (const std::scoped_lock lock(mutex); true) std::swap(cancellation, error);
    return Conclude(State::kCancelled, py::none());
  }
  if (IsA(error, PyExc_SystemExit) || IsA(error, PyExc_KeyboardInterrupt)) {
    Py_XDECREF(PyObject_CallMethod(loop.ptr(), "_abort", "(O)", error.ptr()));
    PyErr_Clear();
  }
  Conclude(State::kFailed, std::move(error));
}

// If another task's cancel() has come during its last step, its value stands: that may hold what
// it has taken from a queue. A task whose cancellation was passed on to this one has it back.
void Task::Conclude(State end, py::object value) {
  py::object message;
  if (const std::scoped_lock lock(mutex); true) {
    concluded = true;
    if (cancelled_itself) message = std::move(cancel_message);
    missed_cancel = static_cast<bool>(cancel_message);
  }
  const bool overruled = end == State::kSucceeded && message;
  Loop& owner = Boxed<Loop>::Of(loop);
  Settle(overruled ? State::kCancelled : end, overruled ? message : std::move(value));
  concurrent::LockSoon(owner.mutex);
  // The caller has a reference too.
  const std::scoped_lock lock(std::adopt_lock, owner.mutex);
  owner.tasks.erase(Boxed<Task>::ObjectOf(*this).ptr());
}

bool Task::Cancel(const Arguments& arguments) {
  py::object message = Borrow(arguments.Bind({"msg"}, 0)[0].ptr());
  unretrieved = false;
  if (Done()) return false;
  ++cancels;
  // Between one look and the next it may have gone on to wait for another.
  for (py::object refused;;) {
    py::object replaced = message;  // Let go outside the lock.
    std::unique_lock lock(mutex);
    if (concluded) return false;
    if (!waiter || waiter.is(refused)) {
      std::swap(cancel_message, message);
      cancelled_itself |= fibers::RunningTask() == Boxed<Task>::ObjectOf(*this).ptr();
      return true;
    }
    py::object awaited = waiter;
    std::swap(passed_message, replaced);
    lock.unlock();
    if (CancelFuture(awaited, message)) return true;
    refused = std::move(awaited);
  }
}

size_t Task::Uncancel() {
  std::array<py::object, 2> messages;  // Let go outside the lock.
  const std::scoped_lock lock(mutex);
  if (cancels == 0) return 0;
  if (--cancels == 0) messages = {std::move(cancel_message), std::move(passed_message)};
  return cancels;
}

bool Task::CancelPending() {
  const std::scoped_lock lock(mutex);
  return static_cast<bool>(cancel_message);
}

int Task::Traverse(visitproc visit, void* arg) const {
  const int stop =
      VisitAll({coroutine, context, waiter, cancel_message, passed_message}, visit, arg);
  return stop != 0 ? stop : Future::Traverse(visit, arg);
}

void Task::Clear() {
  Future::Clear();
  coroutine = context = waiter = cancel_message = passed_message = {};
}

void DefineTask(py::module_& module) {
  Boxed<Task>::Define(
      module, "treadle_engine.parallel.native.Task",
      {Method<&Task::Start>("_start"), Method<&Task::Cancel>("cancel"),
       Method<&Task::Cancelling>("cancelling"), Method<&Task::Uncancel>("uncancel"),
       Method<&Task::CancelPending>("_is_cancel_pending"), Method<&Task::Coro>("get_coro"),
       Method<&Task::Context>("get_context"), Method<&Task::BetweenSteps>("_between_steps"),
       Method<&Task::EndStep>("_end_step")},
      {{Py_tp_base, Boxed<Future>::type}});
}

}  // namespace treadle::engine::asyncio
