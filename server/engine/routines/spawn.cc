// A routine's life, whatever runs it.
#include <memory>

#include "server/engine/routines/module.h"
#include "server/engine/routines/primitives.h"

namespace treadle::engine::routines {
namespace {

// Counts the routine into `group`: None, a WaitGroup, or an ErrGroup, which may have no room.
bool JoinGroup(py::handle group, concurrent::Deadline deadline) {
  if (group.is_none()) return true;
  if (WaitGroup* counter = Boxed<WaitGroup>::If(group)) {
    counter->locality.Use();
    counter->group.Add();
    return true;
  }
  ErrGroup& errors = Boxed<ErrGroup>::Checked(group);
  auto room = errors.Opened().RoomCase();
  if (!Await(room, deadline, errors.locality.Use())) return false;
  errors.group->Entered();
  return true;
}

void LeaveGroup(py::handle group, const py::object& failed_handle) {
  if (WaitGroup* counter = Boxed<WaitGroup>::If(group)) counter->group.TryDone();
  ErrGroup* errors = Boxed<ErrGroup>::If(group);
  if (errors == nullptr) return;
  bool follows = false;
  if (failed_handle) {
    const py::object& failure = Boxed<Handle>::Of(failed_handle).failure;
    Unraisable([&] { follows = py::bool_(failure.attr("follows")); });
  }
  // As in Go, the others are taken for consequences of the one that is kept.
  if (const py::object dropped = errors->Leave(failed_handle, follows)) {
    Unraisable([&] { Boxed<Handle>::Of(dropped).failure.attr("collect")(); });
  }
}

[[gnu::noinline]] void NoteFailure(Handle& handle, py::handle function) {
  const py::object error = Steal(PyErr_GetRaisedException());
  // It is Python, so an interrupt may hit it.
  for (int tries = 0; tries < 3 && !handle.failure; ++tries) {
    handle.failure =
        Steal(Guarded([&] { return kReports.Call("FailedRoutine", function, error); }));
    PyErr_Clear();
  }
}

py::object Spawn(const Arguments& arguments) {
  const auto [kind, function, args, kwargs, group, timeout] =
      arguments.Bind({"kind", "function", "args", "kwargs", "group", "timeout"}, 4);
  if (PyCallable_Check(function.ptr()) == 0) {
    Throw(PyExc_TypeError, std::string("a routine needs a function and then its arguments, not ") +
                               Py_TYPE(function.ptr())->tp_name);
  }
  if (!PyType_Check(kind.ptr()) || !PyTuple_Check(args.ptr()) || !PyDict_Check(kwargs.ptr()) ||
      PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(kind.ptr()), Boxed<Handle>::type) == 0) {
    Throw(PyExc_TypeError, "expected a kind of Handle, a function, a tuple and a dict");
  }
  const std::shared_ptr<RoutineGroup> jobs_group = CurrentGroup();
  py::object handle = Boxed<Handle>::New(kind);
  Boxed<Handle>::Of(handle).running.Add();
  Boxed<Handle>::Of(handle).locality.Use();
  Routine routine{.handle = handle,
                  .function = Borrow(function),
                  .args = Borrow(args),
                  .kwargs = PyDict_GET_SIZE(kwargs.ptr()) == 0 ? py::object() : Borrow(kwargs),
                  .group = Borrow(group),
                  .context = Own(PyContext_CopyCurrent())};
  if (!JoinGroup(group, DeadlineIn(timeout))) return py::none();
  try {
    Start(*jobs_group, std::move(routine));
  } catch (...) {
    LeaveGroup(group, {});
    throw;
  }
  return handle;
}

}  // namespace

void Routine::Run() noexcept {
  Routine own = std::move(*this);
  Handle& outcome = Boxed<Handle>::Of(own.handle);
  const bool refused = PyErr_Occurred() != nullptr;
  const bool entered = PyContext_Enter(own.context.ptr()) == 0;
  if (entered && !refused) {
    outcome.value = Steal(PyObject_Call(own.function.ptr(), own.args.ptr(), own.kwargs.ptr()));
  }
  if (in_forked_child && !refused) return;
  if (!outcome.value) NoteFailure(outcome, own.function);
  // Whoever waits may count on their finalizers having run.
  own.function = own.args = own.kwargs = {};
  outcome.running.Done();
  LeaveGroup(own.group, outcome.failure ? own.handle : py::object());
  own.handle = own.group = {};
  if (entered && PyContext_Exit(own.context.ptr()) != 0) PyErr_Clear();
}

void DefineSpawn(py::module_& module) { DefineFunctions(module, {Method<&Spawn>("spawn")}); }

}  // namespace treadle::engine::routines
