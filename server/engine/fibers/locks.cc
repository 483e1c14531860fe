// What the methods of _thread.lock and _thread.RLock become in a fiber. Each function is given the
// method that it replaces, and then that method's arguments.
#include <unordered_map>

#include "server/engine/fibers/fiber.h"
#include "server/engine/fibers/module.h"
#include "server/engine/fibers/watch.h"
#include "server/engine/routines/binding.h"

namespace treadle::engine::fibers {
namespace {

// An RLock knows which thread holds it. This says which of that thread's fibers does.
struct Hold {
  py::object lock;     // So that no other gets its address.
  uint64_t fiber = 0;  // Its serial number, since a later fiber may get its address.
  size_t count = 0;
};

std::unordered_map<PyObject*, Hold>& Holds() {
  thread_local auto& holds = *new std::unordered_map<PyObject*, Hold>;
  return holds;
}

bool IsHeldByOtherFiber(py::handle lock) {
  const auto found = Holds().find(lock.ptr());
  return found != Holds().end() && found->second.fiber != Fiber::Current()->Serial();
}

bool IsTrue(PyObject* result) { return Own(result).ptr() == Py_True; }

bool TryLock(py::handle acquire, py::handle lock) {
  const std::array arguments{lock.ptr(), Py_False};
  return IsTrue(PyObject_Vectorcall(acquire.ptr(), arguments.data(), arguments.size(), nullptr));
}

bool TryRLock(py::handle acquire, py::handle lock) {
  if (IsHeldByOtherFiber(lock) || !TryLock(acquire, lock)) return false;
  Hold& hold = Holds()[lock.ptr()];
  hold = {.lock = Borrow(lock), .fiber = Fiber::Current()->Serial(), .count = hold.count + 1};
  return true;
}

template <bool (*kTry)(py::handle, py::handle)>
bool Acquire(const Arguments& arguments) {
  const auto [original, lock, blocking, timeout] =
      arguments.Bind({"original", "lock", "blocking", "timeout"}, 2);
  const bool waits = blocking.is_none() || py::bool_(Borrow(blocking));
  const double seconds = timeout.is_none() ? -1 : py::float_(Borrow(timeout)).cast<double>();
  if (seconds != -1 && !waits) {
    Throw(PyExc_ValueError, "can't specify a timeout for a non-blocking call");
  }
  if (seconds != -1 && seconds < 0) Throw(PyExc_ValueError, "timeout value must be non-negative");
  const auto attempt = [&] { return kTry(original, lock); };
  return attempt() || (waits && Watch::Retry(lock.ptr(), attempt,
                                             DeadlineIn(seconds == -1 ? Py_None : timeout.ptr())));
}

// Lets go of one level of the hold, or of all.
template <bool kWholly>
py::object Release(const Arguments& arguments) {
  const std::span<PyObject* const> values = arguments.positional();
  if (IsHeldByOtherFiber(values[1])) Throw(PyExc_RuntimeError, "cannot release un-acquired lock");
  py::object result = Own(PyObject_Vectorcall(values[0], &values[1], values.size() - 1, nullptr));
  const auto found = Holds().find(values[1]);
  if (found != Holds().end() && (kWholly || --found->second.count == 0)) Holds().erase(found);
  return result;
}

py::object Ask(const Arguments& arguments) {
  const auto [original, lock] = arguments.Bind({"original", "lock"});
  return IsHeldByOtherFiber(lock) ? py::bool_(false)
                                  : Own(PyObject_CallOneArg(original.ptr(), lock.ptr()));
}

void Restore(const Arguments& arguments) {
  const auto [original, lock, state] = arguments.Bind({"original", "lock", "state"});
  const py::object acquire = lock.attr("acquire");
  for (auto count = state[py::int_(0)].cast<size_t>(); count > 0; --count) {
    Own(PyObject_CallNoArgs(acquire.ptr()));
  }
}

}  // namespace

void DefineLocks(py::module_& module) {
  DefineFunctions(
      module,
      {Method<&Acquire<TryLock>>("acquire_lock"), Method<&Acquire<TryRLock>>("acquire_rlock"),
       Method<&Release<false>>("release_rlock"), Method<&Release<true>>("save_rlock"),
       Method<&Ask>("ask_rlock"), Method<&Restore>("restore_rlock")});
}

}  // namespace treadle::engine::fibers
