// What the engine's C++ needs of the interpreter.
//
// A thread that blocks while attached to Python holds up every garbage collection, and so every
// worker. So an attached thread waits only through its Waiter, on a PythonMutex, or inside a
// py::gil_scoped_release; and holds any other mutex only over code that neither waits nor runs
// Python.
#pragma once

#include <pybind11/pybind11.h>

#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "server/concurrent/mutex.h"
#include "server/concurrent/waiter.h"

namespace treadle::engine {

namespace py = pybind11;

using concurrent::MutexLock;

// These two give a null object for a null pointer.
inline py::object Steal(PyObject* object) { return py::reinterpret_steal<py::object>(object); }
inline py::object Borrow(py::handle object) { return py::reinterpret_borrow<py::object>(object); }

// Owns a new reference from the C API, or throws the error that a null one stands for.
inline py::object Own(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return Steal(result);
}

// As os.fsdecode() does.
inline py::object DecodePath(std::string_view bytes) {
  return Own(PyUnicode_DecodeFSDefaultAndSize(bytes.data(), std::ssize(bytes)));
}

// The exception, with its traceback. Before 3.12, Python keeps the two apart.
inline py::object ValueOf(const py::error_already_set& error) {
  if (PY_MINOR_VERSION < 12 && error.trace()) {
    PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
  }
  return error.value();
}

[[noreturn]] inline void Raise(const py::handle& exception) {
  PyErr_SetRaisedException(exception.inc_ref().ptr());
  throw py::error_already_set();
}

[[noreturn]] inline void Throw(py::handle type, const std::string& message) {
  PyErr_SetString(type.ptr(), message.c_str());
  throw py::error_already_set();
}

// A constant's text as an interned string. Python's caches know no other, and a miss in that of a
// type takes a lock which all workers share.
inline py::handle Interned(const char* constant) {
  thread_local std::unordered_map<const char*, py::handle> known;
  py::handle& name = known[constant];
  if (!name) name = Own(PyUnicode_InternFromString(constant)).release();
  return name;
}

// A module that the C++ calls. Declare it at namespace scope. All are imported as the engine
// starts, before a job could put another in its place. Each `name` must be a constant.
class PythonModule {
 public:
  explicit PythonModule(const char* name) noexcept
      : name_(name), next_(std::exchange(last_, this)) {}

  static void ImportAll() {
    for (const PythonModule* it = last_; it != nullptr; it = it->next_) {
      it->module_ = py::module_::import(it->name_).release();
    }
  }

  py::object Get(const char* name) const { return module_.attr(Interned(name)); }
  template <typename... Args>
  py::object Call(const char* name, Args&&... args) const {
    return Get(name)(std::forward<Args>(args)...);
  }

 private:
  static inline const PythonModule* last_ = nullptr;
  const char* const name_;
  const PythonModule* const next_;
  mutable py::handle module_;
};

inline const PythonModule kTreadle("treadle");

// The engine's treadle_engine.runners.Runner, which says where the jobs' code runs. It is set once.
inline py::handle python_runner;

template <typename... Args>
py::object CallRunner(const char* name, Args&&... args) {
  return python_runner.attr(Interned(name))(std::forward<Args>(args)...);
}

// Whether the GIL is on for good.
bool IsGilEnabled();

// Set in the child of a job's fork(), which must not return into the engine.
inline bool in_forked_child = false;

// Runs `body` attached to Python, with one thread state for life, and a stack at least as large as
// a main thread's so that recursion works as it does in a script. Throws std::system_error if it
// cannot.
void StartPythonThread(const std::string& name, std::function<void()> body);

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
class ABSL_LOCKABLE PythonMutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { PyMutex_Lock(&mutex_); }
  void unlock() ABSL_UNLOCK_FUNCTION() { PyMutex_Unlock(&mutex_); }

 private:
  PyMutex mutex_{};
};

// Python is about to be finalized, after which no other thread may attach.
inline std::atomic<bool> is_finalizing = false;
// For a thread that is about to attach. It does not return once that is set.
void HaltIfFinalizing();

// The Waiter of a thread that is attached whenever it waits.
class DetachingWaiter final : public concurrent::ThreadWaiter {
 public:
  void Park(concurrent::Deadline deadline) override {
    const py::gil_scoped_release detached;
    ThreadWaiter::Park(deadline);
    HaltIfFinalizing();
  }
};

// While it lives, this thread is detached, and its waits do not try to detach it again.
class Detached {
 public:
  ~Detached() { HaltIfFinalizing(); }

 private:
  const py::gil_scoped_release release_;
  concurrent::ThreadWaiter waiter_;
  const concurrent::Waiter::Scope scope_{waiter_};
};

}  // namespace treadle::engine
