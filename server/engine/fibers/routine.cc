// A fiber that calls a Python function, and the function that starts one.
#include <memory>

#include "server/engine/fibers/fiber_group.h"
#include "server/engine/fibers/module.h"
#include "server/engine/fibers/primitives.h"

namespace treadle::engine::fibers {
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

class Routine final : public Fiber {
 public:
  struct Work {
    py::object handle, function, args, kwargs, group, context;
  };

  explicit Routine(Work work) : Fiber(Stack::kSmall), work_(std::move(work)) {}

 private:
  void Run() noexcept override {
    Work work = std::move(work_);
    Handle& handle = Boxed<Handle>::Of(work.handle);
    const bool refused = PyErr_Occurred() != nullptr;
    const bool entered = PyContext_Enter(work.context.ptr()) == 0;
    if (entered && !refused) {
      handle.value = Steal(PyObject_Call(work.function.ptr(), work.args.ptr(), work.kwargs.ptr()));
    }
    if (Fiber::Current() == nullptr && !refused) return;  // It has forked.
    if (!handle.value) Fail(handle, work.function);
    // Whoever waits may count on their finalizers having run.
    work.function = work.args = work.kwargs = {};
    handle.running.Done();
    LeaveGroup(work.group, handle.failure ? work.handle : py::object());
    work.handle = work.group = {};
    if (entered && PyContext_Exit(work.context.ptr()) != 0) PyErr_Clear();
  }

  [[gnu::noinline]] static void Fail(Handle& handle, py::handle function) {
    const py::object error = Steal(PyErr_GetRaisedException());
    // It is Python, so an interrupt may hit it.
    for (int tries = 0; tries < 3 && !handle.failure; ++tries) {
      handle.failure =
          Steal(Guarded([&] { return kReports.Call("FailedRoutine", function, error); }));
      PyErr_Clear();
    }
  }

  Work work_;
};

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
  const std::shared_ptr<FiberGroup> fiber_group = CurrentFiberGroup();
  py::object handle = Boxed<Handle>::New(kind);
  Boxed<Handle>::Of(handle).running.Add();
  Boxed<Handle>::Of(handle).locality.Use();
  std::unique_ptr<Fiber> routine = std::make_unique<Routine>(
      Routine::Work{.handle = handle,
                    .function = Borrow(function),
                    .args = Borrow(args),
                    .kwargs = PyDict_GET_SIZE(kwargs.ptr()) == 0 ? py::object() : Borrow(kwargs),
                    .group = Borrow(group),
                    .context = Own(PyContext_CopyCurrent())});
  if (!JoinGroup(group, DeadlineIn(timeout))) return py::none();
  try {
    fiber_group->Start(routine);
  } catch (...) {
    LeaveGroup(group, {});
    throw;
  }
  return handle;
}

}  // namespace

void DefineSpawn(py::module_& module) { DefineFunctions(module, {Method<&Spawn>("spawn")}); }

}  // namespace treadle::engine::fibers
