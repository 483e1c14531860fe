// The engine's side of a lane: a job whose tasks come from a client, through shared memory.
//
// Runners, which are ordinary tasks of the job, take them one at a time, so none waits behind a
// slow one while a worker is free. A runner that finds nothing spins for a moment, and then leaves,
// slot and all. The lane's I/O thread has no slot, and starts runners when the client wakes it.
// It ends the job once the lane has been idle for a second; the client then opens another when it
// must.
//
// In processes, each has such a job, with one runner, and they all take from one ring. The leader
// among them acts as a first runner does, and the others as further ones.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "server/engine/core/worker.h"
#include "server/engine/lane/tally.h"
#include "server/lane/callee.h"

namespace treadle::engine {

class TaskScope;

// Any thread may call any method, attached to Python or not; but only a worker may destroy it.
class Lane : public std::enable_shared_from_this<Lane> {
 public:
  // One runner's, for one turn. Only the lane uses its members, under its lock.
  struct RunnerState {
    TaskScope* scope = nullptr;  // Of the task that it is running, if any.
    uint64_t task = 0;
    bool listed = false;
    bool cancelled = false;  // By the client.
  };

  // `helper` is the client's treadle._worker.lane_runner.LaneRunner.
  Lane(Job& job, py::object helper);
  // Starts the I/O thread.
  void Open();

  Job& job() const { return *job_; }
  const py::object& helper() const { return helper_; }

  // For runners. Take() returns false if the runner should leave. Finish() must follow a task.
  bool Take(RunnerState& runner, TaskScope& scope, lane::Work& work);
  void Finish(RunnerState& runner, const lane::Work& work, lane::Envelope ending, lane::Body reply);
  void Print(uint64_t task, std::string_view text);
  // At the end of a turn. It forgets the task, if that is not finished.
  void Drop(RunnerState& runner);
  void Leave();
  // A stopped task has left threads behind, so the engine should be replaced.
  void NoteStrayThreads();

 private:
  // lane.cc: the runners.
  bool TryTakeLocked(RunnerState& runner, TaskScope& scope, lane::Work& work)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t SpinBudgetLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AreTasksLongLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddRunnerLocked(bool urgent) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // io_thread.cc
  void RunIoThread();
  void Connect();
  // Each of its rounds. Returns how long it may then sleep, or none at the end.
  std::optional<concurrent::Clock::duration> Poll(concurrent::Deadline now);
  std::optional<concurrent::Clock::duration> IdleLocked(concurrent::Deadline now, bool was_active)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CancelLocked(uint64_t task, concurrent::Deadline now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Abort(v1::FailureKind kind, const std::string& message, std::optional<uint64_t> task = {});
  void SendTally();

  const std::shared_ptr<Job> job_;
  const py::object helper_;
  const std::shared_ptr<const posix::Fd> wakeup_;

  concurrent::Mutex mutex_;
  std::optional<lane::Callee> callee_;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;  // It takes no more tasks.
  bool hung_up_ = false;
  size_t runners_ ABSL_GUARDED_BY(mutex_) = 0;
  std::set<RunnerState*> runner_states_ ABSL_GUARDED_BY(mutex_);
  size_t busy_ ABSL_GUARDED_BY(mutex_) = 0;  // The runners that have a task.
  bool spinning_ ABSL_GUARDED_BY(mutex_) = false;
  Tally tally_ ABSL_GUARDED_BY(mutex_);

  // The I/O thread's.
  uint64_t progress_seen_ = 0;
  concurrent::Deadline last_active_ = concurrent::Clock::now();
  concurrent::Deadline tally_due_ = last_active_;
};

// The job's first task.
void OpenLane(Job& job);

// One runner, which tells the lane when it is destroyed.
TaskBody MakeRunner(std::shared_ptr<Lane> lane);

}  // namespace treadle::engine
