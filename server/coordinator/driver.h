// The scheduler's hands and ears: turns what engines say into its events, and its actions into
// writes and orders. For the coordinator's thread only.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/activity/job_stats.h"
#include "server/coordinator/credits.h"
#include "server/coordinator/environments.h"
#include "server/coordinator/hub.h"
#include "server/coordinator/ledger.h"
#include "server/coordinator/result_queues.h"
#include "server/coordinator/retention.h"
#include "server/coordinator/runs.h"
#include "server/scheduler/scheduler.h"
#include "server/supervisor/supervisor.h"

namespace treadle::coordinator {

class Driver {
 public:
  // How much of each job's log is kept, from its end.
  static constexpr uint64_t kLogBytes = uint64_t{1} << 20;

  struct Parts {
    store::Store& store;
    Ledger& ledger;
    Hub& hub;
    ResultQueues& results;
    Retention& retention;
    Space& space;
    Runs& runs;
    supervisor::Supervisor& supervisor;
    activity::JobStats& stats;
  };

  Driver(const scheduler::Scheduler::Options& options, const Parts& parts);

  void Handle(scheduler::Event event);
  void Handle(supervisor::EngineEvent event);

  // Puts the scheduler's writes in the ledger. Once they are committed, call CarryOut().
  void Settle();
  // Does what need not wait for the commit.
  void CarryOutEarly();
  void CarryOut();
  // Whether anybody waits for the commit of what is in the ledger.
  bool IsAwaited() const;
  // More are likely by then, with which those that nobody awaits can share a commit.
  void DeferOutcomesUntil(concurrent::Deadline time) { outcomes_due_ = time; }
  // The scheduler's clock stands still while engines are not heard, so that no job is called late
  // whose outcome is only waiting to be read.
  void SetStalled(bool stalled);
  // When Settle() should next be called; in the past if there is something to do.
  scheduler::Time NextDeadline() const;

  const scheduler::Scheduler& scheduler() const { return scheduler_; }
  const Environments& environments() const { return environments_; }

 private:
  scheduler::Time Now() const;
  void OnReport(scheduler::EngineId engine, internal::Report& report);
  void OnBatch(const scheduler::Attempt& attempt, internal::Report& report);
  void OnExit(scheduler::EngineId engine, const supervisor::Exit& exit);
  void Record(JobId job, store::Durability durability, Ledger::Write write,
              concurrent::Deadline due = concurrent::Deadline::min());
  concurrent::Deadline OutcomeDue() const;
  concurrent::Deadline WithTheOutcome() const;
  void RecordFinish(scheduler::Finish finish);
  void WriteFinish(store::Writer& writer, const scheduler::Finish& finish, std::string_view value);
  void KeepForWatchers(store::Reader& reader, JobId call);
  void SyncRemainingBlobs(store::Reader& reader, const scheduler::Finish& finish);
  void Perform(const std::vector<scheduler::Action>& actions);

  scheduler::Scheduler scheduler_;
  const Parts parts_;
  bool cannot_launch_ = false;  // The log says so once.
  bool unsettled_ = true;
  std::optional<scheduler::Time> stalled_since_;
  scheduler::Duration time_stalled_{};
  Environments environments_;
  Credits credits_;
  concurrent::Deadline outcomes_due_ = concurrent::Deadline::min();
  // In a flood of outcomes, the next commit waits until then even for their watchers.
  concurrent::Deadline flood_until_ = concurrent::Deadline::min();
  // Unfinished jobs for which a write has met a damaged row. They cannot succeed.
  std::map<JobId, absl::Status> damaged_;

  // The serialized batches of calls, if they are short, until they are stored with the outcome.
  absl::flat_hash_map<JobId, std::string> short_values_;

  // Waiting for the commit.
  std::vector<scheduler::Action> effects_;
  std::vector<JobId> news_;
  std::vector<JobId> finished_;
  int64_t uncommitted_log_bytes_ = 0;
  Hub::Outcomes outcomes_;
};

}  // namespace treadle::coordinator
