// The threads, subprocesses and change of folder that some code has to its name.
#pragma once

#include <cstdint>

#include "server/engine/python.h"

namespace treadle::engine {

// Any thread that is attached to Python may call any method.
class Belongings {
 public:
  // A treadle_engine.Belongings, made on first use; None after Release().
  py::object Get();
  void EndProcessesOf(uint64_t item) { Call("end_processes_of", item); }
  void EndProcesses() { Call("end_processes"); }
  // Undoes what can be undone. Returns whether threads are left running.
  bool Release();

 private:
  template <typename... Args>
  bool Call(const char* method, const Args&... args) {
    const std::scoped_lock lock(mutex_);
    try {
      return held_ && py::bool_(held_.attr(method)(args...));
    } catch (py::error_already_set& error) {
      error.discard_as_unraisable("cleaning up after a job");
      return true;
    }
  }

  PythonMutex mutex_;
  py::object held_;
  bool released_ = false;
};

inline py::object Belongings::Get() {
  const std::scoped_lock lock(mutex_);
  if (released_) return py::none();
  if (!held_) held_ = CallPython("Belongings");
  return held_;
}

inline bool Belongings::Release() {
  const bool threads_left = Call("release");
  py::object held;  // Let go outside the lock.
  const std::scoped_lock lock(mutex_);
  released_ = true;
  held = std::move(held_);
  return threads_left;
}

}  // namespace treadle::engine
