// Decides which job runs where, and what becomes of it. A state machine without I/O, threads or a
// clock: events and the time go in, actions come out. Not thread-safe.
//
//                 +---- retry ----> kBackingOff --+
//                 |                               v
//   kStopping <-- kRunning <-- kDispatched <-- kWaiting <-- Admitted
//       |            |              |             ^
//       +-> Finish <-+              +-------------+  recalled, or its engine died
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "server/scheduler/actions.h"
#include "server/scheduler/backlog.h"
#include "server/scheduler/budget.h"
#include "server/scheduler/events.h"
#include "server/scheduler/job.h"

namespace treadle::scheduler {

class Scheduler {
 public:
  struct Options {
    // Slots, for all engines together. It also scales how many engines may run single jobs.
    size_t workers = 1;
    // Besides the engine's own, whose name is empty.
    std::vector<std::string> runtimes;
    // If it is given, jobs that were stored for any other runtime fail.
    std::optional<std::string> only_runtime;
    // How many engines may be shared by the jobs of an environment, and how long one outlasts its
    // jobs.
    size_t max_engines = 8;
    Duration engine_idle = std::chrono::minutes(10);
    // How long an interrupted job may go on before its engine is replaced.
    Duration stop_grace = std::chrono::seconds(2);
    // How long that engine's other jobs then have to finish, before they run again elsewhere.
    Duration bystander_grace = std::chrono::seconds(10);
    uint32_t seed = 0;
  };

  explicit Scheduler(const Options& options);

  // `now` must never go back.
  void Handle(Time now, Event event);
  // Fires the timers that are due, dispatches what can run, and returns all that is to be done
  // since the last call. Call it after each batch of events, and at NextDeadline().
  std::vector<Action> Tick(Time now);
  Time NextDeadline() const;

  // Whether what this attempt reports may still be stored.
  bool IsCurrent(const Attempt& attempt) const;
  // Of a job that has a current attempt.
  const Policy& PolicyOf(JobId job) const { return jobs_.at(job).policy; }
  size_t unfinished_jobs() const { return jobs_.size(); }
  size_t running_jobs() const { return running_jobs_; }
  // Shutdown was requested, and every engine has ended.
  bool stopped() const { return stopping_ && engines_.empty(); }

 private:
  enum class Phase : uint8_t {
    kAwaitingSource,
    kWaiting,
    kBackingOff,
    kDispatched,
    kRunning,
    kStopping
  };

  enum class Role : uint8_t { kSpare, kShared, kExclusive };

  // The jobs of one environment. It lasts while it has jobs or an engine.
  struct Pool {
    Backlog backlog;  // Of those that may share an engine.
    size_t jobs = 0;
    EngineId engine = 0;
    uint64_t ticket = 0;  // Its place in line, while it waits for an engine.
  };
  using Pools = std::map<Environment, Pool>;

  struct Job {
    JobId id = 0;
    Policy policy;
    Record record;
    Pools::iterator pool;
    Time admitted;
    uint32_t attempts_recorded = 0;  // By a FailedAttempt, or by an earlier outcome.
    Phase phase = Phase::kWaiting;
    Backlog::Traits traits;       // As of when it was last queued.
    bool awaiting = false;        // The backlog no longer counts it as out.
    EngineId engine = 0;          // From kDispatched on.
    Time deadline = Time::max();  // Of the backoff, the timeout or the grace to stop.
    Outcome outcome;              // In kStopping: what applies once it has stopped.
    std::vector<uint64_t> suspects;
    std::map<uint64_t, uint32_t> item_retries;  // Spent on crashes and hangs.

    bool recallable() const {
      return phase == Phase::kDispatched || (policy.open_ended && phase == Phase::kRunning);
    }
    Backlog::Entry entry() const { return {.job = id, .policy = &policy, .traits = traits}; }
  };

  struct Engine {
    Environment environment;
    Role role = Role::kSpare;
    bool ready = false;
    bool retired = false;  // It gets no more jobs, and is killed when it has none.
    bool killed = false;
    Time kill_at = Time::max();
    Time last_used;
    std::set<JobId> jobs;
  };

  struct Runtime {
    EngineId spare = 0;
    uint32_t failed_launches = 0;
    Time launch_at = Time::min();  // No engine starts earlier.
    Time spare_at = Time::min();   // Nor a spare.
  };

  // scheduler.cc: a job's life.
  void On(Admitted& event);
  void On(const SessionEnded& event);
  void On(const CancelRequested& event);
  void On(const QueuePaused& event);
  void On(const Started& event);
  void On(const Progressed& event);
  void On(const Waited& event);
  void On(const Awaiting& event);
  void On(Failing& event);
  void On(Ended& event);
  Backlog& BacklogOf(const Job& job);
  Job* Find(const Attempt& attempt);
  void RecordFailedAttempt(Job& job, const Outcome& outcome);
  void Enqueue(Job& job);
  void DispatchTo(Job& job, EngineId engine);
  void Stop(Job& job, Outcome outcome);
  void TakeBack(Job& job);
  void Retry(Job& job, uint32_t number);
  void Complete(Job& job, Outcome outcome);
  void CancelChildren(JobId parent);
  void SetDeadline(Job& job, Time deadline);
  void OnDeadline(Job& job);

  // engines.cc: an engine's life.
  void On(const ShutdownRequested& event);
  void On(const EngineReady& event);
  void On(const RetireRequested& event);
  void On(const Usage& event) { budget_.On(event); }
  EngineId Launch(const std::string& runtime);
  bool CanObtain(const Environment& environment) const;
  EngineId Obtain(const Environment& environment, Role role);
  void Unlist(EngineId id);
  void Retire(EngineId id, Time kill_at);
  void Abandon(Job& job);
  Time EndOf(const Engine& engine) const;
  void KillUnusedEngines();
  bool MakeRoomForEngine();
  size_t Draining() const;
  bool HasEnginesToSpare() const;
  void AssignEngines();
  void DispatchPool(Pool& pool);
  void DispatchWaitingJobs();
  Time NextEngineDeadline() const;

  // crashes.cc: which job, or item, has caused a crash or a hang.
  void On(const Overdue& event);
  void On(const EngineDied& event);
  std::set<JobId> AncestorsOf(const std::set<JobId>& jobs) const;
  void AttributeCrash(Job& job, const EngineDied& crash, bool alone);
  void ApplyRetryPolicy(Job& job, Outcome outcome);

  const Options options_;
  std::minstd_rand random_;
  Time now_;

  std::unordered_map<JobId, Job> jobs_;
  std::set<std::pair<JobId, JobId>> children_;  // Each after its parent.
  std::set<std::pair<JobId, JobId>> chained_;   // Each after the source that it awaits.
  std::set<std::pair<uint64_t, JobId>> owned_;  // Each after its session.
  std::vector<JobId> to_cancel_;                // To cancel at the next Tick().
  size_t running_jobs_ = 0;
  size_t awaiting_jobs_ = 0;
  Pools pools_;
  uint64_t last_ticket_ = 0;
  Backlog exclusive_backlog_;
  std::set<std::pair<Time, JobId>> deadlines_;

  std::map<EngineId, Engine> engines_;
  EngineId last_engine_ = 0;
  std::map<std::string, Runtime> runtimes_;
  Budget budget_;
  Time evict_at_ = Time::max();
  bool stopping_ = false;

  std::set<JobId> changed_;
  std::vector<Action> actions_;
};

}  // namespace treadle::scheduler
