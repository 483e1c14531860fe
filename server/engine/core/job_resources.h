// The routines, threads and subprocesses that some code has to its name.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "server/engine/core/python.h"

namespace treadle::engine {

struct Engine;

// Code that runs for a job apart from its workers, on slots that it leases. Core knows routines
// only as this. Any thread may call any method.
class RoutineGroup {
 public:
  struct Owner {
    Engine& engine;
    uint64_t job;
    int priority;
    const void* resources;  // It tells the group from others, also before they exist.
  };
  using Make = std::shared_ptr<RoutineGroup> (*)(const Owner&);

  virtual ~RoutineGroup() = default;

  virtual size_t size() const = 0;
  virtual bool ended() const = 0;
  // Has Interrupted raised once in each routine; those that have not started never will.
  virtual void Interrupt() = 0;
  // Interrupts them again and again until none is left, or the grace for stopping is over. Returns
  // how many are left. No more can start.
  virtual size_t End() = 0;
};

// Any thread that is attached to Python may call any method.
class JobResources {
 public:
  // Its Python half, made on first use; None after Release().
  py::object Get();
  // The first call makes the group.
  std::shared_ptr<RoutineGroup> Routines(RoutineGroup::Make make, const RoutineGroup::Owner& owner);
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
  // For the watchdog. Only the first Interrupt() reaches the routines, but each kills subprocesses.
  void Interrupt();
  void EndProcessesOf(uint64_t item) { Call("end_processes_of", item); }
  // Undoes what can be undone, which means waiting for routines to stop. Returns whether any of
  // those, or threads, are left running; and tells `log` of the former.
  bool Release(absl::FunctionRef<void(std::string_view)> log);

 private:
  // Returns how many are left. Only the first call waits.
  size_t EndRoutines();

  template <typename... Args>
  bool Call(const char* method, const Args&... args) {
    const MutexLock lock(mutex_);
    try {
      return held_ && py::bool_(held_.attr(method)(args...));
    } catch (py::error_already_set& error) {
      error.discard_as_unraisable("cleaning up after a job");
      return true;
    }
  }

  PythonMutex mutex_;
  py::object held_ ABSL_GUARDED_BY(mutex_);
  bool released_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> threaded_ = false;
  bool interrupted_ = false;  // The watchdog's.

  concurrent::Mutex routines_mutex_;
  std::shared_ptr<RoutineGroup> owned_routines_ ABSL_GUARDED_BY(routines_mutex_);
  std::atomic<RoutineGroup*> routines_ = nullptr;
  bool ending_ ABSL_GUARDED_BY(routines_mutex_) = false;
};

}  // namespace treadle::engine
