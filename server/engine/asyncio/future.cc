#include "server/engine/asyncio/objects.h"

namespace treadle::engine::asyncio {
namespace {

py::object Raising(const py::object& error) {
  PyErr_SetRaisedException(error.inc_ref().ptr());
  return {};
}

void RunCallback(Work& work) {
  Future& future = Boxed<Future>::Of(work.target);
  if (!EnterContext(work.context)) return Postpone(future.queue(), work);
  PyObject* result = PyObject_CallOneArg(work.callback.ptr(), work.target.ptr());
  LeaveContext(work.context);
  if (result == nullptr) ReportCallback(future.loop, work.callback);
  Py_XDECREF(result);
}

}  // namespace

void Future::Attach(const Arguments& arguments) {
  const auto [to] = arguments.Bind({"loop"});
  Loop::Checked(to);
  if (loop) Throw(PyExc_RuntimeError, "the future has its loop already");
  loop = Borrow(to);
}

py::object Future::GetLoop() {
  queue();
  return loop;
}

WorkQueue& Future::queue() {
  if (!loop) Throw(PyExc_RuntimeError, "Future object is not initialized.");
  return *Boxed<Loop>::Of(loop).queue;
}

Future::State Future::Look() {
  const State now = state;
  if (now == State::kPending) seen_pending = this;
  return now;
}

bool Future::LostRace() {
  const WorkQueue::Step step = WorkQueue::CurrentStep();
  if (step.stepper == nullptr) return std::exchange(seen_pending, nullptr) == this;
  const std::scoped_lock lock(mutex);
  if (settled_by == step.stepper || settled_at < step.began) return false;
  settled_by = step.stepper;  // A second try is its own fault.
  return true;
}

bool Future::Settle(State end, py::object value, bool from_alarm) {
  WorkQueue& work_queue = queue();
  std::unique_lock lock(mutex);
  if (Done()) return false;
  if (end == State::kFailed) {
    traceback = Steal(PyException_GetTraceback(value.ptr()));
    unretrieved = true;
  }
  outcome = std::move(value);
  state = end;
  settled_by = WorkQueue::CurrentStep().stepper;
  settled_at = concurrent::Clock::now();
  if (seen_pending == this) seen_pending = nullptr;
  auto waiting = std::exchange(callbacks, {});
  lock.unlock();
  if (!from_alarm && alarm.second != 0) work_queue.Cancel(alarm);
  for (Work& work : waiting) {
    if (!work.target) work.target = Borrow(Boxed<Future>::ObjectOf(*this).ptr());
    work_queue.Post(std::move(work));
  }
  return true;
}

void Future::Then(Work work) {
  WorkQueue& work_queue = queue();
  if (const std::scoped_lock lock(mutex); !Done()) return callbacks.push_back(std::move(work));
  if (!work.target) work.target = Borrow(Boxed<Future>::ObjectOf(*this).ptr());
  work_queue.Post(std::move(work));
}

py::object Future::CancelledError() {
  if (const std::scoped_lock lock(mutex); cancellation) return std::move(cancellation);
  const py::object message = CancelMessage();
  return message.is_none() ? kinds.cancelled_error() : kinds.cancelled_error(message);
}

py::object Future::Error() {
  if (Cancelled()) return CancelledError();
  if (state != State::kFailed) return {};
  unretrieved = false;
  PyException_SetTraceback(outcome.ptr(), traceback ? traceback.ptr() : Py_None);
  return outcome;
}

py::object Future::Result() {
  if (!Done()) Throw(kinds.invalid_state_error.ptr(), "Result is not set.");
  const py::object error = Error();
  return error ? Raising(error) : outcome;
}

py::object Future::Exception() {
  if (!Done()) Throw(kinds.invalid_state_error.ptr(), "Exception is not set.");
  if (Cancelled()) return Raising(CancelledError());
  unretrieved = false;
  return state == State::kFailed ? outcome : py::none();
}

bool Future::TrySetResult(const Arguments& arguments) {
  return Settle(State::kSucceeded, Borrow(arguments.Bind({"result"})[0].ptr()));
}

bool Future::TrySetException(const Arguments& arguments) {
  const auto [error] = arguments.Bind({"exception"});
  if (!PyExceptionInstance_Check(error.ptr())) Throw(PyExc_TypeError, "invalid exception object");
  return Settle(State::kFailed, Borrow(error));
}

bool Future::Cancel(const Arguments& arguments) {
  unretrieved = false;
  return Settle(State::kCancelled, Borrow(arguments.Bind({"msg"}, 0)[0].ptr()));
}

void Future::AddDoneCallback(const Arguments& arguments) {
  const auto [callback, context] = arguments.Bind({"fn", "context"}, 1);
  if (!context.is_none() && !PyContext_CheckExact(context.ptr())) {
    Throw(PyExc_TypeError, "a contextvars.Context was expected");
  }
  Then({.run = &RunCallback,
        .callback = Borrow(callback),
        .context = context.is_none() ? Own(PyContext_CopyCurrent()) : Borrow(context)});
}

size_t Future::RemoveDoneCallback(const Arguments& arguments) {
  const auto [unwanted] = arguments.Bind({"fn"});
  std::unique_lock lock(mutex);
  auto matches = callbacks;
  lock.unlock();
  // Comparing may run Python, and so may letting go.
  for (Work& work : matches) {
    if (work.run != &RunCallback || !work.callback.equal(unwanted)) work.callback = {};
  }
  decltype(callbacks) before;
  lock.lock();
  before.swap(callbacks);
  size_t removed = 0;
  for (Work& work : before) {
    const auto is_it = [&](const Work& match) { return match.callback.is(work.callback); };
    if (work.callback && std::ranges::any_of(matches, is_it)) {
      ++removed;
    } else {
      callbacks.push_back(std::move(work));
    }
  }
  lock.unlock();
  return removed;
}

// It is its own iterator, which saves making one for each await.
PyObject* Future::Next(PyObject* self) {
  return Guarded([&]() -> py::object {
    Future& future = Boxed<Future>::Of(self);
    if (!future.Done()) return Borrow(self);
    const py::object value = future.Result();
    if (!value || value.is_none()) return {};
    return Raising(py::handle(PyExc_StopIteration)(value));
  });
}

void Future::Finalize(PyObject* self) {
  if (!Boxed<Future>::Of(self).unretrieved.exchange(false)) return;
  const py::error_scope kept;
  Unraisable([&] { py::handle(self).attr("_report_unretrieved")(); });
}

int Future::Traverse(visitproc visit, void* arg) const {
  for (const Work& work : callbacks) {
    if (const int stop = VisitAll({work.target, work.callback, work.context}, visit, arg)) {
      return stop;
    }
  }
  return VisitAll({loop, outcome, traceback, cancellation}, visit, arg);
}

void Future::Clear() {
  std::exchange(callbacks, {});
  unretrieved = false;
  state = State::kCancelled;
  outcome = py::none();
  traceback = cancellation = loop = {};
}

void DefineFuture(py::module_& module) {
  Boxed<Future>::Define(
      module, "treadle_engine.parallel.native.Future",
      {Method<&Future::Attach>("_attach"), Method<&Future::GetLoop>("get_loop"),
       Method<&Future::AskDone>("done"), Method<&Future::AskCancelled>("cancelled"),
       Method<&Future::LostRace>("_lost_race"), Method<&Future::Result>("result"),
       Method<&Future::Exception>("exception"),
       Method<&Future::CancelledError>("_make_cancelled_error"),
       Method<&Future::CancelMessage>("_get_cancel_message"),
       Method<&Future::TrySetResult>("_try_set_result"),
       Method<&Future::TrySetException>("_try_set_exception"), Method<&Future::Cancel>("cancel"),
       Method<&Future::AddDoneCallback>("add_done_callback"),
       Method<&Future::RemoveDoneCallback>("remove_done_callback")},
      {{Py_am_await, reinterpret_cast<void*>(&PyObject_SelfIter)},
       {Py_tp_iter, reinterpret_cast<void*>(&PyObject_SelfIter)},
       {Py_tp_iternext, reinterpret_cast<void*>(&Future::Next)},
       {Py_tp_finalize, reinterpret_cast<void*>(&Future::Finalize)}});
}

}  // namespace treadle::engine::asyncio
