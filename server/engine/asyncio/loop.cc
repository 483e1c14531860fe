#include <cmath>

#include "server/engine/asyncio/module.h"
#include "server/engine/asyncio/objects.h"
#include "server/engine/fibers/await.h"

namespace treadle::engine::asyncio {
namespace {

using concurrent::Clock;

void FireAlarm(Work& work) {
  Unraisable([&] {
    Boxed<Future>::Of(work.target)
        .Settle(Future::State::kSucceeded, py::none(), /*from_alarm=*/true);
  });
}

void SetKinds(const Arguments& arguments) {
  const auto [future, handle, cancelled, invalid] =
      arguments.Bind({"future", "handle", "cancelled_error", "invalid_state_error"});
  kinds = {future.inc_ref(), handle.inc_ref(), cancelled.inc_ref(), invalid.inc_ref()};
}

}  // namespace

// Python checks and marks it with no lock.
bool EnterContext(py::handle context) {
  seen_pending = nullptr;
  bool entered = false;
  Py_BEGIN_CRITICAL_SECTION(context.ptr());
  entered = PyContext_Enter(context.ptr()) == 0;
  Py_END_CRITICAL_SECTION();
  if (!entered) PyErr_Clear();
  return entered;
}

void LeaveContext(py::handle context) {
  Py_BEGIN_CRITICAL_SECTION(context.ptr());
  PyContext_Exit(context.ptr());
  Py_END_CRITICAL_SECTION();
}

void Postpone(WorkQueue& queue, Work& work) {
  queue.PostAt(Clock::now() + std::chrono::microseconds(200), std::move(work));
}

void ReportCallback(py::handle loop, py::handle callback) {
  const py::object error = Steal(PyErr_GetRaisedException());
  Unraisable([&] { loop.attr("_report_callback")(callback, error); });
}

Loop& Loop::Checked(py::handle object) {
  Loop* loop = Boxed<Loop>::If(object);
  if (loop == nullptr || loop->queue == nullptr) {
    Throw(PyExc_TypeError, "that is not a loop of treadle.asyncio");
  }
  return *loop;
}

void Loop::Open(const Arguments& arguments) {
  if (queue != nullptr) Throw(PyExc_RuntimeError, "the loop is open already");
  queue = std::make_shared<WorkQueue>(fibers::CurrentFiberGroup(),
                                      Borrow(arguments.Bind({"enter"})[0].ptr()));
}

py::object Loop::CreateFuture() {
  const py::handle self = Boxed<Loop>::ObjectOf(*this);
  Checked(self);
  py::object future = Boxed<Future>::New(kinds.future);
  Boxed<Future>::Of(future).loop = Borrow(self);
  return future;
}

py::object Loop::Alarm(const Arguments& arguments) {
  const concurrent::Deadline when = DeadlineIn(arguments.Bind({"seconds"})[0]);
  py::object future = CreateFuture();
  Boxed<Future>::Of(future).alarm = queue->PostAt(when, {.run = &FireAlarm, .target = future});
  return future;
}

py::object Loop::Schedule(const Arguments& arguments) {
  const auto [when, call, context] = arguments.Bind({"when", "call", "context"});
  const py::handle self = Boxed<Loop>::ObjectOf(*this);
  Checked(self);
  if (!PyTuple_Check(call.ptr()) || PyTuple_GET_SIZE(call.ptr()) == 0 ||
      !(context.is_none() || PyContext_CheckExact(context.ptr()))) {
    Throw(PyExc_TypeError, "expected a callback, and a contextvars.Context or None");
  }
  py::object object = Boxed<Handle>::New(kinds.handle);
  Handle& handle = Boxed<Handle>::Of(object);
  handle.loop = Borrow(self);
  handle.call = Borrow(call);
  handle.context = context.is_none() ? Own(PyContext_CopyCurrent()) : Borrow(context);
  Work work{.run = &Handle::Run, .target = object};
  if (when.is_none()) {
    queue->Post(std::move(work));
    return object;
  }
  handle.when = Borrow(when);
  const double seconds = py::float_(handle.when).cast<double>();
  if (std::isnan(seconds)) Throw(PyExc_ValueError, "a time must be a number, not NaN");
  // Late enough that time.monotonic() has reached it, however that rounds.
  const auto due = concurrent::Seconds(std::max(seconds, 0.0)) + std::chrono::microseconds(1);
  handle.alarm = queue->PostAt(concurrent::Deadline(due), std::move(work));
  return object;
}

void Loop::Watch(const Arguments& arguments) {
  const auto [fd, poll] = arguments.Bind({"fd", "poll"});
  Checked(Boxed<Loop>::ObjectOf(*this)).queue->Watch(fd.cast<int>(), Borrow(poll));
}

py::list Loop::Tasks() {
  std::vector<py::object> unfinished;
  if (const std::scoped_lock lock(mutex); true) {
    for (const auto& [address, task] : tasks) unfinished.push_back(task);
  }
  py::list list;
  for (const py::object& task : unfinished) list.append(task);
  return list;
}

bool Loop::HasStepFrom(const Arguments& arguments) {
  const auto time = concurrent::Seconds(arguments.Bind({"time"})[0].cast<double>());
  return Checked(Boxed<Loop>::ObjectOf(*this)).queue->HasStepFrom(concurrent::Deadline(time));
}

void Loop::Close() {
  if (queue != nullptr) queue->Close();
  decltype(tasks) dropped;  // Let go outside the lock.
  const std::scoped_lock lock(mutex);
  dropped.swap(tasks);
}

void Handle::Cancel() {
  if (cancelled.exchange(true)) return;
  py::object dropped;  // Let go outside the lock.
  if (const std::scoped_lock lock(mutex); true) std::swap(dropped, call);
  if (alarm.second != 0 && loop) Boxed<Loop>::Of(loop).queue->Cancel(alarm);
}

void Handle::Run(Work& work) {
  Handle& handle = Boxed<Handle>::Of(work.target);
  if (!EnterContext(handle.context)) return Postpone(*Boxed<Loop>::Of(handle.loop).queue, work);
  py::object call;
  if (const std::scoped_lock lock(handle.mutex); true) std::swap(call, handle.call);
  if (!call) return LeaveContext(handle.context);
  PyObject** items = &PyTuple_GET_ITEM(call.ptr(), 0);
  PyObject* result =
      PyObject_Vectorcall(items[0], items + 1, PyTuple_GET_SIZE(call.ptr()) - 1, nullptr);
  LeaveContext(handle.context);
  if (result == nullptr) ReportCallback(handle.loop, items[0]);
  Py_XDECREF(result);
}

void DefineModule(py::module_ module) {
  DefineFuture(module);
  DefineTask(module);
  Boxed<Handle>::Define(module, "treadle_engine.parallel.native.Handle",
                        {Method<&Handle::Cancel>("cancel"), Method<&Handle::Cancelled>("cancelled"),
                         Method<&Handle::When>("when"), Method<&Handle::Context>("get_context")});
  Boxed<Loop>::Define(
      module, "treadle_engine.parallel.native.Loop",
      {Method<&Loop::Open>("_open"), Method<&Loop::CreateFuture>("create_future"),
       Method<&Loop::Alarm>("_alarm"), Method<&Loop::Schedule>("_schedule"),
       Method<&Loop::Watch>("_watch"), Method<&Loop::Tasks>("_tasks"),
       Method<&Loop::HasStepFrom>("_has_step_from"), Method<&Loop::Close>("_close")});
  DefineFunctions(module, {Method<&SetKinds>("set_kinds")});
}

}  // namespace treadle::engine::asyncio
