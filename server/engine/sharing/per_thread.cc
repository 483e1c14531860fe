#include "server/engine/sharing/per_thread.h"

#include <array>
#include <atomic>

#include "server/engine/sharing/immortal.h"

namespace treadle::engine {
namespace {

constexpr Py_ssize_t kThreadNumbers = 256;

// The lowest number that no living thread has. If there is none, it shares the last.
class ThreadNumber {
 public:
  ThreadNumber() {
    while (value_ < kThreadNumbers - 1 && taken_[value_].exchange(true)) ++value_;
  }
  ~ThreadNumber() { taken_[value_] = false; }

  static Py_ssize_t Current() {
    thread_local const ThreadNumber number;
    return number.value_;
  }

 private:
  static inline std::array<std::atomic<bool>, kThreadNumbers> taken_;
  Py_ssize_t value_ = 0;
};

// It is immortal, and so never gives up these references.
struct PerThread {
  PyObject base;
  PyObject* make;
  // A list, by thread number, in which None stands for one that is not made yet. Or else a context
  // variable, whose value is a dict by proxy.
  PyObject* objects;
};

// Null if it cannot be made.
py::object ObjectOfThread(const PerThread& proxy) {
  const Py_ssize_t number = ThreadNumber::Current();
  py::object object = Steal(PyList_GetItemRef(proxy.objects, number));
  if (!object.is_none()) return object;
  object = Steal(PyObject_CallNoArgs(proxy.make));
  if (object) PyList_SetItem(proxy.objects, number, object.inc_ref().ptr());
  return object;
}

py::object ObjectOfContext(PerThread& proxy) {
  PyObject* found = nullptr;
  if (PyContextVar_Get(proxy.objects, nullptr, &found) < 0) return {};
  const py::object state = Steal(found);
  if (PyDict_GetItemRef(state.ptr(), &proxy.base, &found) == 0) {
    const py::object made = Steal(PyObject_CallNoArgs(proxy.make));
    if (made) PyDict_SetDefaultRef(state.ptr(), &proxy.base, made.ptr(), &found);
  }
  return Steal(found);
}

// Returns what `use` does for this thread's object, or `failure` if that cannot be made.
template <typename Result, typename Use>
Result WithOwnObject(PyObject* self, Result failure, Use use) {
  auto& proxy = *reinterpret_cast<PerThread*>(self);
  const py::object object =
      PyList_CheckExact(proxy.objects) ? ObjectOfThread(proxy) : ObjectOfContext(proxy);
  return object ? use(object.ptr()) : failure;
}

template <auto kFunction, typename... Args>
auto PassOn(PyObject* self, Args... args) {
  using Result = decltype(kFunction(self, args...));
  Result failure{};
  if constexpr (std::is_integral_v<Result>) failure = -1;
  return WithOwnObject(self, failure, [&](PyObject* own) { return kFunction(own, args...); });
}

int AssignItem(PyObject* object, PyObject* key, PyObject* value) {
  return value == nullptr ? PyObject_DelItem(object, key) : PyObject_SetItem(object, key, value);
}

PyObject* DropAll(PyObject* self, PyObject* /*unused*/) {
  for (Py_ssize_t number = 0; number < kThreadNumbers; ++number) {
    PyList_SetItem(reinterpret_cast<PerThread*>(self)->objects, number, Py_None);
  }
  Py_RETURN_NONE;
}

PyObject* GetAttribute(PyObject* self, PyObject* name) {
  const bool is_own = PyList_CheckExact(reinterpret_cast<PerThread*>(self)->objects) &&
                      (PyUnicode_EqualToUTF8(name, "clear") != 0 ||
                       PyUnicode_EqualToUTF8(name, "cache_clear") != 0);
  return is_own ? PyObject_GenericGetAttr(self, name) : PassOn<PyObject_GetAttr>(self, name);
}

}  // namespace

void DefinePerThread(py::module_& module) {
  static std::array<PyMethodDef, 3> methods{
      {{"clear", DropAll, METH_NOARGS, nullptr}, {"cache_clear", DropAll, METH_NOARGS, nullptr}}};
  const auto slot = [](int id, auto* function) {
    return PyType_Slot{id, reinterpret_cast<void*>(function)};
  };
  std::array slots{
      slot(Py_tp_methods, methods.data()),
      slot(Py_tp_getattro, GetAttribute),
      slot(Py_tp_call, PassOn<PyObject_Call, PyObject*, PyObject*>),
      slot(Py_tp_iter, PassOn<PyObject_GetIter>),
      slot(Py_mp_length, PassOn<PyObject_Size>),
      slot(Py_mp_subscript, PassOn<PyObject_GetItem, PyObject*>),
      slot(Py_mp_ass_subscript, PassOn<AssignItem, PyObject*, PyObject*>),
      PyType_Slot{},
  };
  PyType_Spec spec{"_treadle_engine.PerThread", sizeof(PerThread), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
  const auto create = [type = Own(PyType_FromSpec(&spec))](py::object make, py::object objects) {
    py::object self = Own(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
    auto* proxy = reinterpret_cast<PerThread*>(self.ptr());
    proxy->make = make.release().ptr();
    proxy->objects = objects.release().ptr();
    MakeImmortal(self.ptr());
    return self;
  };
  module.def("per_thread", [create](py::function make) {
    py::object self = create(std::move(make), py::list(kThreadNumbers));
    DropAll(self.ptr(), nullptr);
    return self;
  });
  module.def("per_context", create);
}

}  // namespace treadle::engine
