// Runs the scheduler: turns what engines report into its events, and its actions into writes and
// orders. For the coordinator's thread only.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "server/activity/job_stats.h"
#include "server/coordinator/credits.h"
#include "server/coordinator/job_loader.h"
#include "server/coordinator/job_recorder.h"
#include "server/coordinator/result_queues.h"
#include "server/coordinator/runtimes.h"
#include "server/scheduler/scheduler.h"
#include "server/supervisor/supervisor.h"

namespace treadle::coordinator {

class Driver {
 public:
  struct Parts {
    store::Store& store;
    JobLoader& loader;
    JobRecorder& recorder;
    ResultQueues& results;
    Retention& retention;
    Space& space;
    supervisor::Supervisor& supervisor;
    activity::JobStats& stats;
  };

  Driver(const scheduler::Scheduler::Options& options, const Parts& parts);

  void Handle(scheduler::Event event);
  void Handle(supervisor::EngineEvent event);

  // Puts the scheduler's writes in the commit batch, and keeps its commands for the next two.
  void Tick();
  // Carries out the commands that need not wait for the commit.
  void BeforeCommit();
  void AfterCommit();
  // Whether a command or a watcher waits for the commit.
  bool IsAwaited() const { return !commands_.empty() || parts_.recorder.IsAwaited(); }
  // The scheduler's clock stands still while engines' reports are not read, so that no job is
  // called late whose outcome is only waiting to be read.
  void SetStalled(bool stalled);
  // When Tick() should next be called; in the past if there is something to do.
  scheduler::Time NextDeadline() const;

  const scheduler::Scheduler& scheduler() const { return scheduler_; }
  const Runtimes& runtimes() const { return runtimes_; }

 private:
  scheduler::Time Now() const;
  void OnReport(scheduler::EngineId engine, internal::Report& report);
  void OnExit(scheduler::EngineId engine, const supervisor::Exit& exit);
  void OnFinish(scheduler::Finish& finish);
  void Perform(const std::vector<scheduler::Action>& actions);

  scheduler::Scheduler scheduler_;
  const Parts parts_;
  bool cannot_launch_ = false;  // The log says so once.
  bool needs_tick_ = true;
  std::optional<scheduler::Time> stalled_since_;
  scheduler::Duration time_stalled_{};
  Runtimes runtimes_;
  Credits credits_;
  // The most that any member of a spread job has reported. Their reports may overtake each other.
  std::map<JobId, uint64_t> progress_;
  std::vector<scheduler::Action> commands_;  // Waiting for the commit.
};

}  // namespace treadle::coordinator
