// The waits out of which treadle_engine.fibers.cooperation makes the standard library's. Only a
// fiber may call them.
#include <poll.h>

#include <deque>

#include "server/engine/fibers/await.h"
#include "server/engine/fibers/carrier.h"
#include "server/engine/fibers/module.h"
#include "server/engine/fibers/watch.h"
#include "server/engine/routines/binding.h"

namespace treadle::engine::fibers {
namespace {

Fiber& ThisFiber() {
  if (Fiber::Current() == nullptr) Throw(PyExc_RuntimeError, "only a routine may wait this way");
  return *Fiber::Current();
}

void Pause(const Arguments& arguments) {
  Fiber& fiber = ThisFiber();
  const concurrent::Deadline deadline = DeadlineIn(arguments.Bind({"seconds"})[0]);
  if (deadline == concurrent::Deadline::min()) fiber.Yield();
  // A time that has passed, rather than none, so that an interrupt is noticed.
  Await({}, std::max(deadline, concurrent::Deadline()), /*job_local=*/false);
}

void DelayInterrupt(const Arguments& /*none*/) { ThisFiber().DelayInterrupt(); }

bool AwaitDescriptor(const Arguments& arguments) {
  const auto [fd, writing, timeout] = arguments.Bind({"fd", "writing", "timeout"});
  Poller::Readiness ready(ThisFiber().carrier().poller(), fd.cast<int>(), writing.ptr() == Py_True);
  return Await(ready, DeadlineIn(timeout), /*job_local=*/false);
}

bool AwaitDescriptors(const Arguments& arguments) {
  const auto [readers, writers, timeout] = arguments.Bind({"readers", "writers", "timeout"});
  Poller& poller = ThisFiber().carrier().poller();
  std::deque<Poller::Readiness> ready;
  std::vector<concurrent::Case*> cases;
  for (const py::handle fd : readers)
    cases.push_back(&ready.emplace_back(poller, fd.cast<int>(), false));
  for (const py::handle fd : writers)
    cases.push_back(&ready.emplace_back(poller, fd.cast<int>(), true));
  return Await(cases, DeadlineIn(timeout), /*job_local=*/false) != concurrent::kNoCase;
}

bool IsReady(const Arguments& arguments) {
  const auto [fd, writing] = arguments.Bind({"fd", "writing"});
  pollfd watched{.fd = fd.cast<int>(), .events = POLLIN};
  if (writing.ptr() == Py_True) watched.events = POLLOUT;
  return watched.fd < 0 || poll(&watched, 1, 0) != 0;
}

bool Retry(const Arguments& arguments) {
  const auto [object, attempt, timeout] = arguments.Bind({"object", "attempt", "timeout"});
  const auto succeeds = [&] { return bool{py::bool_(Own(PyObject_CallNoArgs(attempt.ptr())))}; };
  return Watch::Retry(object.ptr(), succeeds, DeadlineIn(timeout));
}

void RequireLargeFrame(const Arguments& /*none*/) {
  if (HasStackFor(Stack::kLargestFrame)) return;
  Throw(PyExc_RecursionError, "maximum recursion depth exceeded: the routine's stack is full");
}

// Odd, which no thread's is.
uintptr_t Identity(const Arguments& /*ignored*/) {
  return Fiber::Current() == nullptr ? 0 : reinterpret_cast<uintptr_t>(Fiber::Current()) + 1;
}

py::object Masks(const Arguments& arguments) {
  const auto [poll] = arguments.Bind({"poll"});
  if (std::string_view(Py_TYPE(poll.ptr())->tp_name) != "select.poll") {
    Throw(PyExc_TypeError, "expected a select.poll");
  }
  return Own(PyDict_Copy(MasksOfPoll(poll.ptr())));
}

}  // namespace

void DefineWaits(py::module_& module) {
  DefineFunctions(
      module,
      {Method<&Pause>("pause"), Method<&DelayInterrupt>("delay_interrupt"),
       Method<&AwaitDescriptor>("await_descriptor"), Method<&AwaitDescriptors>("await_descriptors"),
       Method<&IsReady>("is_ready"), Method<&Retry>("retry"), Method<&Identity>("identity"),
       Method<&Masks>("masks_of"), Method<&RequireLargeFrame>("require_large_frame")});
}

}  // namespace treadle::engine::fibers
