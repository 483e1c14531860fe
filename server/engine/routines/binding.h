// Makes C++ classes and functions Python's, by the plain C API: a fiber must not wait under a
// function that pybind11 has bound, which keeps a stack of such calls by thread.
#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "server/concurrent/waiter.h"
#include "server/engine/core/python.h"

namespace treadle::engine {

inline const PythonModule kReports("treadle_engine.routines.reports");

// Sets the exception that C++ is handling as Python's.
void RestoreError();

// Gives what `body` returns to Python: an object, or null with the exception set.
template <typename Body>
PyObject* Guarded(Body body) noexcept {
  try {
    return py::object(body()).release().ptr();
  } catch (const std::exception&) {
    RestoreError();
  }
  return nullptr;
}

// Logs Python's exception and clears it. An interrupt only says that the job or its loop is ending.
void ReportUnlessInterrupted();

template <typename Body>
void Unraisable(Body body) noexcept {
  if (Guarded([&] { return body(), py::none(); }) == nullptr) ReportUnlessInterrupted();
}

// From a number of seconds from now, or None.
concurrent::Deadline DeadlineIn(py::handle timeout);

class Arguments {
 public:
  Arguments(PyObject* const* values, size_t count, PyObject* names)
      : values_(values), count_(count), names_(names) {}

  std::span<PyObject* const> positional() const { return {values_, count_}; }

  // Matches them to parameters with these names. Those past `required` are None if not given.
  template <size_t N>
  std::array<py::handle, N> Bind(const char* const (&parameters)[N], size_t required = N) const {
    std::array<py::handle, N> bound;
    Bind(parameters, required, bound);
    return bound;
  }

 private:
  void Bind(std::span<const char* const> parameters, size_t required,
            std::span<py::handle> bound) const;

  PyObject* const* values_;
  size_t count_;
  PyObject* names_;
};

// The Python type whose objects hold a T. T has Traverse() and Clear() if it holds objects itself.
template <typename T>
class Boxed {
 public:
  static T& Of(py::handle object) { return reinterpret_cast<Box*>(object.ptr())->value; }
  static py::handle ObjectOf(T& value) {
    return reinterpret_cast<PyObject*>(reinterpret_cast<std::byte*>(&value) - kOffset);
  }
  // Null if it is not one.
  static T* If(py::handle object) {
    return PyObject_TypeCheck(object.ptr(), type) != 0 ? &Of(object) : nullptr;
  }
  static T& Checked(py::handle object) {
    if (T* value = If(object)) return *value;
    Throw(PyExc_TypeError,
          std::string("expected ") + type->tp_name + ", not " + Py_TYPE(object.ptr())->tp_name);
  }

  // An object of `subtype`, whose __init__ is not called.
  template <typename... Args>
  static py::object New(py::handle subtype, Args&&... args) {
    auto* kind = reinterpret_cast<PyTypeObject*>(subtype.ptr());
    py::object object = Own(kind->tp_alloc(kind, 0));
    new (&Of(object)) T(std::forward<Args>(args)...);
    return object;
  }

  // Adds the type to `module`. Calling it makes a T with no arguments, for __init__ to set up.
  static void Define(py::module_& module, const char* name, std::vector<PyMethodDef> methods,
                     std::vector<PyType_Slot> slots = {}) {
    methods.push_back({});
    slots.push_back({Py_tp_methods, (new std::vector(std::move(methods)))->data()});
    slots.push_back({Py_tp_new, reinterpret_cast<void*>(&Allocate)});
    slots.push_back({Py_tp_dealloc, reinterpret_cast<void*>(&Deallocate)});
    slots.push_back({Py_tp_traverse, reinterpret_cast<void*>(&Traverse)});
    slots.push_back({Py_tp_clear, reinterpret_cast<void*>(&Clear)});
    slots.push_back({});
    PyType_Spec spec{.name = name,
                     .basicsize = sizeof(Box),
                     .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
                     .slots = slots.data()};
    type = reinterpret_cast<PyTypeObject*>(Own(PyType_FromSpec(&spec)).release().ptr());
    if (PyModule_AddType(module.ptr(), type) != 0) throw py::error_already_set();
  }

  static inline PyTypeObject* type = nullptr;

 private:
  struct Box {
    PyObject head;
    T value;
  };
  static constexpr size_t kOffset = sizeof(PyObject);
  static_assert(alignof(T) <= alignof(std::max_align_t));
  static constexpr bool kHoldsObjects = requires(T value) { value.Clear(); };

  static PyObject* Allocate(PyTypeObject* subtype, PyObject* /*args*/, PyObject* /*kwargs*/) {
    return Guarded([&] { return New(reinterpret_cast<PyObject*>(subtype)); });
  }
  static void Deallocate(PyObject* self) {
    PyTypeObject* kind = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Clear(self);
    Of(self).~T();
    kind->tp_free(self);
    Py_DECREF(kind);
  }
  static int Traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if constexpr (kHoldsObjects) return Of(self).Traverse(visit, arg);
    return 0;
  }
  static int Clear([[maybe_unused]] PyObject* self) {
    if constexpr (kHoldsObjects) Of(self).Clear();
    return 0;
  }
};

inline int VisitAll(std::initializer_list<py::handle> objects, visitproc visit, void* arg) {
  for (const py::handle object : objects) Py_VISIT(object.ptr());
  return 0;
}

namespace binding {

template <typename T, typename Result>
Result Call(Result (T::*method)(const Arguments&), PyObject* self, const Arguments& arguments) {
  return (Boxed<T>::Of(self).*method)(arguments);
}
template <typename T, typename Result>
Result Call(Result (T::*method)(), PyObject* self, const Arguments& /*none*/) {
  return (Boxed<T>::Of(self).*method)();
}
template <typename Result>
Result Call(Result (*function)(const Arguments&), PyObject* /*self*/, const Arguments& arguments) {
  return function(arguments);
}

template <auto kCallee>
PyObject* Entry(PyObject* self, PyObject* const* values, Py_ssize_t count, PyObject* names) {
  return Guarded([&]() -> py::object {
    const Arguments arguments(values, count, names);
    using Result = decltype(Call(kCallee, self, arguments));
    if constexpr (std::is_void_v<Result>) {
      return Call(kCallee, self, arguments), py::none();
    } else if constexpr (std::is_base_of_v<py::object, Result>) {
      return Call(kCallee, self, arguments);
    } else {
      return py::cast(Call(kCallee, self, arguments));
    }
  });
}

template <auto kCallee>
PyObject* BareEntry(PyObject* self, PyObject* /*none*/) {
  return Entry<kCallee>(self, nullptr, 0, nullptr);
}

template <typename T, typename Result>
constexpr bool IsBare(Result (T::*)()) {
  return true;
}
constexpr bool IsBare(...) { return false; }

}  // namespace binding

// For a function that takes Arguments, or a method of a Boxed class that takes those or nothing.
template <auto kCallee>
PyMethodDef Method(const char* name, const char* doc = nullptr) {
  if constexpr (binding::IsBare(kCallee))
    return {name, &binding::BareEntry<kCallee>, METH_NOARGS, doc};
  return {name,
          reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&binding::Entry<kCallee>)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

void DefineFunctions(py::module_& module, std::vector<PyMethodDef> functions);

}  // namespace treadle::engine
