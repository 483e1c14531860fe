// The routines, threads and subprocesses that some code has to its name.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "server/engine/core/python.h"

namespace treadle::engine {

class Job;
namespace fibers {
class FiberGroup;
}

// Any thread that is attached to Python may call any method.
class JobResources {
 public:
  // A treadle_engine.JobResources, made on first use; None after Release().
  py::object Get();
  // Made on first use.
  std::shared_ptr<fibers::FiberGroup> FiberGroupFor(const Job& job);
  bool HasRoutines() const;
  // A thread of the code's may start routines while the worker is blocked, waiting for that thread.
  // So from then on its workers lend their slots.
  void NoteThread();
  bool threaded() const { return threaded_; }
  bool HasThreads() { return Call("has_threads"); }

  // Runs what the code has left to do when its function returns, and stops its routines. Throws
  // what the former raises, or else what one of the latter has raised that nobody has collected.
  void Finish();
  // The code has failed or been stopped, and the daemon does not know of it as a job.
  void CancelChildren() { Call("cancel_children"); }
  void InterruptRoutines();
  void EndProcessesOf(uint64_t item) { Call("end_processes_of", item); }
  void EndProcesses() { Call("end_processes"); }
  // Undoes what can be undone, which means waiting for routines to stop. Returns whether any of
  // those, or threads, are left running; and tells `log` of the former.
  bool Release(absl::FunctionRef<void(std::string_view)> log);

 private:
  // Returns how many are left. Only the first call waits.
  size_t EndRoutines();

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
  std::atomic<bool> threaded_ = false;

  std::mutex fiber_group_mutex_;
  std::shared_ptr<fibers::FiberGroup> owned_fiber_group_;
  std::atomic<fibers::FiberGroup*> fiber_group_ = nullptr;
  bool ending_ = false;
};

}  // namespace treadle::engine
