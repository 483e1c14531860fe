#include "server/lane/client/task.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <thread>

#include "server/lane/client/probes.h"

namespace treadle::lane {
namespace {

// A signal may go to another thread, and so not end a sleep.
constexpr int64_t kLongestSleepNs = 200'000'000;

uint64_t forks = 0;
PyTypeObject* task_type = nullptr;

struct Task {
  PyObject base;
  PyObject* route;
  std::shared_ptr<CallerHandle> caller;
  Caller::TicketPtr ticket;
};

Task& AsTask(PyObject* object) { return *reinterpret_cast<Task*>(object); }

template <typename Type>
py::capsule Encapsulate(std::shared_ptr<Type> pointer) {
  return py::capsule(new std::shared_ptr<Type>(std::move(pointer)),
                     [](void* it) { delete static_cast<std::shared_ptr<Type>*>(it); });
}

template <typename Type>
const std::shared_ptr<Type>& Contents(PyObject* capsule) {
  void* pointer = PyCapsule_GetPointer(capsule, nullptr);
  if (pointer == nullptr) throw py::error_already_set();
  return *static_cast<std::shared_ptr<Type>*>(pointer);
}

// Turns what `body` throws into Python's error.
template <typename Callable>
PyObject* Guarded(const Callable& body) {
  try {
    return body().release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code().value(), error.what()).ptr());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

void Deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Task& task = AsTask(self);
  std::destroy_at(&task.ticket);
  std::destroy_at(&task.caller);
  Py_XDECREF(task.route);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* Result(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  return Guarded([&] {
    const Task& task = AsTask(self);
    const Ticket& ticket = *task.ticket;
    const bool untimed = names == nullptr && (count == 0 || (count == 1 && args[0] == Py_None));
    if (untimed && ticket.status == Status::kPending)
      Await(task.caller->get(), ticket, std::nullopt);
    if (untimed && ticket.status == Status::kValue && !ticket.has_printed &&
        !IsPickle(ticket.reply)) {
      return Decode(ticket.reply);
    }
    const py::object slowly = py::handle(self).attr("_result");
    return py::reinterpret_steal<py::object>(PyObject_Vectorcall(slowly.ptr(), args, count, names));
  });
}

bool Holds(PyObject* guard, py::handle missing) {
  PyObject* holder = PyTuple_GET_ITEM(guard, 0);
  PyObject* name = PyTuple_GET_ITEM(guard, 1);
  if (name == Py_None) return PyDict_GET_SIZE(holder) == 0;
  PyObject* found = nullptr;
  if ((PyDict_Check(holder) ? PyDict_GetItemRef : PyObject_GetOptionalAttr)(holder, name, &found) <
      0) {
    PyErr_Clear();
  }
  const bool holds = (found == nullptr ? missing.ptr() : found) == PyTuple_GET_ITEM(guard, 2);
  Py_XDECREF(found);
  return holds;
}

std::optional<Body> EncodeArguments(py::handle args, py::handle kwargs) {
  if (PyList_Check(args.ptr())) return EncodePickle(py::reinterpret_borrow<py::list>(args));
  if (kwargs.is_none() || py::len(kwargs) == 0) return EncodePlain(args);
  return EncodePlain(py::list(py::make_tuple(args, kwargs)));
}

// On a thread of its own, where Ctrl-C cannot leave it half done.
void StartIoThread(py::handle route) {
  const py::object start = route.attr("start_io_thread");
  const auto run = [&start] {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject* result = PyObject_CallNoArgs(start.ptr());
    if (result == nullptr) PyErr_WriteUnraisable(start.ptr());
    Py_XDECREF(result);
    PyGILState_Release(state);
  };
  // With no thread, it will have none either, and tells the tasks so.
  if (Py_IsFinalizing() != 0) return static_cast<void>(start());
  try {
    const py::gil_scoped_release detached;
    std::thread(run).join();
  } catch (const std::system_error&) {
    start();
  }
}

PyObject* Submit(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  return Guarded([&]() -> py::object {
    if (count != 3) throw std::invalid_argument("submit takes a function, args and kwargs");
    const auto& caller = Contents<CallerHandle>(PyTuple_GET_ITEM(self, 0));
    const py::handle route = PyTuple_GET_ITEM(self, 1);
    if (caller->inherited()) return py::none();
    PyObject* function = args[0];
    py::object entry;
    if (!PyCapsule_CheckExact(function)) {
      const auto probes =
          py::reinterpret_steal<py::object>(PyList_GetItemRef(PyTuple_GET_ITEM(self, 4), 0));
      if (!ProbesHold(probes)) return py::none();
      entry = LookUp(PyTuple_GET_ITEM(self, 3), function);
      if (entry.is_none()) return entry;
      function = PyTuple_GET_ITEM(entry.ptr(), 0);
    }
    std::optional<Body> arguments = EncodeArguments(args[1], args[2]);
    if (!arguments || arguments->bytes().size() > caller->max_input_bytes()) return py::none();

    auto ticket = std::make_shared<Ticket>();
    ticket->function = Contents<Function>(function);
    ticket->arguments = *std::move(arguments);
    const Caller::Admission admission = caller->get().Submit(ticket);
    if (admission == Caller::Admission::kRefused) return py::none();
    if (admission == Caller::Admission::kNeedsIoThread) StartIoThread(route);
    return WrapTicket(PyTuple_GET_ITEM(self, 2), route, caller, std::move(ticket));
  });
}

template <typename Signature>
PyCFunction AsMethod(Signature* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

}  // namespace

CallerHandle::CallerHandle(bool pools_output, uint64_t max_input_bytes)
    : caller_(std::make_unique<Caller>(pools_output)),
      max_input_bytes_(max_input_bytes),
      forks_(forks) {}

CallerHandle::~CallerHandle() {
  if (inherited()) std::ignore = caller_.release();
}

bool CallerHandle::inherited() const { return forks_ != forks; }

Caller& CallerHandle::get() const {
  if (!inherited()) return *caller_;
  py::set_error(py::module_::import("treadle").attr("TreadleError"),
                "the task belongs to the process that this one was forked from");
  throw py::error_already_set();
}

void DefineTaskType(py::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { ++forks; });
  static std::array<PyMethodDef, 2> methods{
      {{"result", AsMethod(Result), METH_FASTCALL | METH_KEYWORDS}}};
  static std::array<PyMemberDef, 2> members{
      {{"_route", Py_T_OBJECT_EX, sizeof(PyObject), Py_READONLY}}};
  static std::array<PyType_Slot, 4> slots{{{Py_tp_dealloc, reinterpret_cast<void*>(Deallocate)},
                                           {Py_tp_methods, methods.data()},
                                           {Py_tp_members, members.data()}}};
  static PyType_Spec spec{
      .name = "treadle_lane.Task",
      .basicsize = sizeof(Task),
      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      .slots = slots.data()};
  task_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  if (task_type == nullptr) throw py::error_already_set();
  module.add_object("Task", reinterpret_cast<PyObject*>(task_type));
}

Ticket& TicketOf(py::handle task) {
  if (PyObject_TypeCheck(task.ptr(), task_type) == 0) throw py::type_error("not a task");
  return *AsTask(task.ptr()).ticket;
}

py::object WrapTicket(py::handle type, py::handle route, std::shared_ptr<CallerHandle> caller,
                      Caller::TicketPtr ticket) {
  auto* kind = reinterpret_cast<PyTypeObject*>(type.ptr());
  PyObject* object = kind->tp_alloc(kind, 0);
  if (object == nullptr) throw py::error_already_set();
  Task& task = AsTask(object);
  task.route = route.inc_ref().ptr();
  std::construct_at(&task.caller, std::move(caller));
  std::construct_at(&task.ticket, std::move(ticket));
  return py::reinterpret_steal<py::object>(object);
}

py::capsule WrapFunction(Body body) {
  return Encapsulate(std::make_shared<Function>(std::move(body)));
}

py::object LookUp(py::handle cache, py::handle function) {
  // Only these hash by their identity, and so run no code of the user's.
  PyObject* key = function.ptr();
  if (!PyFunction_Check(key) && !PyCFunction_Check(key) && !PyType_CheckExact(key))
    return py::none();
  PyObject* found = nullptr;
  if (PyDict_GetItemRef(cache.ptr(), key, &found) < 0) throw py::error_already_set();
  if (found == nullptr) return py::none();
  auto entry = py::reinterpret_steal<py::object>(found);
  PyObject* guards = PyTuple_GET_ITEM(found, 1);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(guards); ++i) {
    if (!Holds(PyTuple_GET_ITEM(guards, i), cache)) return py::none();
  }
  return entry;
}

py::object MakeSubmit(std::shared_ptr<CallerHandle> caller, py::handle route, py::handle type,
                      const py::dict& cache, const py::list& probes) {
  static PyMethodDef method{"submit", AsMethod(Submit), METH_FASTCALL};
  const py::tuple self = py::make_tuple(Encapsulate(std::move(caller)), route, type, cache, probes);
  return py::reinterpret_steal<py::object>(PyCFunction_New(&method, self.ptr()));
}

bool Await(Caller& caller, const Ticket& ticket, std::optional<double> seconds,
           uint64_t output_seen) {
  const int64_t end = seconds && *seconds < 1e8
                          ? NowNs() + static_cast<int64_t>(std::max(*seconds, 0.0) * 1e9)
                          : INT64_MAX;
  const auto left = [&] { return end == INT64_MAX ? end : end - NowNs(); };
  while (true) {
    if (const py::gil_scoped_release detached;
        caller.Await(ticket, std::min(left(), kLongestSleepNs), output_seen)) {
      return true;
    }
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (left() <= 0 || output_seen != UINT64_MAX) return false;
  }
}

}  // namespace treadle::lane
