// What the engine's C++ needs of the interpreter.
//
// A thread that blocks while attached to Python holds up every garbage collection, and so every
// worker. So an attached thread waits only through its Waiter, on a PythonMutex, or inside a
// py::gil_scoped_release; and holds a std::mutex only over code that neither waits nor runs Python.
#pragma once

#include <pybind11/pybind11.h>

#include <string_view>
#include <unordered_map>

#include "server/concurrent/waiter.h"

namespace treadle::engine {

namespace py = pybind11;

// Owns a new reference from the C API, or throws the error that a null one stands for.
inline py::object Own(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

[[noreturn]] inline void Raise(const py::handle& exception) {
  PyErr_SetRaisedException(exception.inc_ref().ptr());
  throw py::error_already_set();
}

// The package treadle_engine, which holds the engine's Python.
inline py::handle Package() {
  static const py::handle kPackage = py::module_::import("treadle_engine").release();
  return kPackage;
}

// A constant's text as an interned string. Python's caches know no other, and a miss in that of a
// type takes a lock which all workers share.
inline py::handle Interned(const char* constant) {
  thread_local std::unordered_map<const char*, py::handle> known;
  py::handle& name = known[constant];
  if (!name) name = Own(PyUnicode_InternFromString(constant)).release();
  return name;
}

// Here and below, `name` must be a constant.
template <typename... Args>
py::object CallPython(const char* name, Args&&... args) {
  return Package().attr(Interned(name))(std::forward<Args>(args)...);
}

// Calls a method of treadle_engine.runner, which says where the jobs' code runs.
template <typename... Args>
py::object CallRunner(const char* name, Args&&... args) {
  static const py::handle kRunner = py::object(Package().attr("runner")).release();
  return kRunner.attr(Interned(name))(std::forward<Args>(args)...);
}

// For a long piece of native work. Until each attached thread has come by here, or by Python's own
// checks, no collection can start, and memory that other threads have freed cannot be used again.
inline void PassSafepoint() { const py::gil_scoped_release detached; }

// While it lives, this thread has that contextvars.Context.
class InContext {
 public:
  explicit InContext(py::handle context) : context_(context) {
    if (PyContext_Enter(context.ptr()) != 0) throw py::error_already_set();
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    if (PyContext_Exit(context_.ptr()) != 0) PyErr_Clear();
  }

 private:
  const py::handle context_;
};

// A mutex that may be held over Python code: a thread that has to wait for it detaches.
class PythonMutex {
 public:
  void lock() { PyMutex_Lock(&mutex_); }
  void unlock() { PyMutex_Unlock(&mutex_); }

 private:
  PyMutex mutex_{};
};

// The Waiter of a thread that is attached whenever it waits.
class DetachingWaiter final : public concurrent::ThreadWaiter {
 public:
  void Park(concurrent::Deadline deadline) override {
    const py::gil_scoped_release detached;
    ThreadWaiter::Park(deadline);
  }
};

}  // namespace treadle::engine
