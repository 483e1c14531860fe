// Decides which job runs where, and what becomes of it. A state machine without I/O, threads or a
// clock: events and the time go in, actions come out. Not thread-safe.
//
//                 +---- retry ----> kBackingOff --+
//                 |                               v
//   kStopping <-- kRunning <-- kDispatched <-- kWaiting <-- Admitted
//       |            |              |             ^
//       +-> Finish <-+              +-------------+  recalled, or its engine died
//
// A job is in one engine at a time, unless it is spread: a map or a MapReduce in processes is in
// several, each of which is then one of its members.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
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
    // If this is a client's Python, one process of it starts at once, in place of the threads'
    // spare.
    std::string first_runtime;
    // If it is given, jobs that were stored for any other runtime fail.
    std::optional<std::string> only_runtime;
    // How many environments may have engines that their jobs share, and how long one of those
    // outlasts its jobs.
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
  // The same. Whether it is a call, and an earlier one of its queue is in an engine and not
  // waiting.
  bool FollowsActiveCall(JobId job) const;
  size_t unfinished_jobs() const { return jobs_.size(); }
  size_t running_jobs() const { return running_jobs_; }
  // Shutdown was requested, and every engine has ended.
  bool stopped() const { return stopping_ && engines_.empty(); }

 private:
  // A job that is postponed pauses as before this retry: under half a second.
  static constexpr uint32_t kPostponedBackoff = 3;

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
    bool has_engines() const;

    Backlog backlog;  // Of those that may share an engine.
    // A place for its one engine, or for each of its processes. Zero where there is none.
    std::vector<EngineId> engines;
    size_t jobs = 0;
    uint64_t ticket = 0;  // Its place in line, while it waits for an engine.
  };
  using Pools = std::map<Environment, Pool>;

  // What a spread job's attempt has beyond any other.
  struct Spread {
    std::vector<EngineId> lost;
    size_t lost_when_counted = 0;  // How many there were at the last of its `unproven_crashes`.
    // A member that knew of all those has found no work left.
    bool is_done = false;
  };

  struct Job {
    JobId id = 0;
    Policy policy;
    Record record;
    Pools::iterator pool;
    Time admitted;
    uint32_t attempts_recorded = 0;  // By a FailedAttempt, or by an earlier outcome.
    Phase phase = Phase::kWaiting;
    Backlog::Traits traits;          // As of when it was last queued.
    bool awaiting = false;           // The backlog no longer counts it as out.
    std::vector<EngineId> engines;   // From kDispatched on.
    std::unique_ptr<Spread> spread;  // Likewise.
    Time not_before = Time::min();   // It goes to no further engine earlier.
    Time deadline = Time::max();     // Of the backoff, the timeout or the grace to stop.
    Outcome outcome;                 // In kStopping: what applies once it has stopped.
    std::vector<uint64_t> suspects;
    std::map<uint64_t, uint32_t> item_retries;  // Spent on crashes and hangs.

    Backlog::Entry entry() const { return {.job = id, .policy = &policy, .traits = traits}; }
  };

  // A job in one engine.
  struct Assignment {
    uint32_t member = 0;   // Its index, if the job is spread.
    uint32_t lost = 0;     // How many lost members it was told of.
    bool is_call = false;  // And it counts among its process's `calls`.
    bool started = false;
    bool recalled = false;
    Duration waited{};  // Since the job's timeout was last extended.
  };

  // How many calls a process has finished lately.
  struct Pace {
    void Count(Time now);
    // How many it may have at once.
    size_t Window(Time now) const;

    Time since;
    size_t calls = 0;
    size_t calls_before = 0;
  };

  struct Engine {
    Environment environment;
    Role role = Role::kSpare;
    bool ready = false;
    bool retired = false;  // It gets no more jobs, and is killed when it has none.
    bool killed = false;
    Time kill_at = Time::max();
    Time last_used;
    std::map<JobId, Assignment> jobs;
    // Of a process.
    size_t calls = 0;  // Its jobs that are single calls, and do not wait.
    bool stalled = false;
    Pace pace;
  };

  struct Runtime {
    bool keeps_spare = true;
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
  void RecallFrom(EngineId engine, Job& job);
  Assignment TakeBack(Job& job, EngineId engine);
  void RunAgain(Job& job, uint32_t backoff = 0);
  void Fail(Job& job, Outcome outcome);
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
  void RetireAll(const Pool& pool);
  void Abandon(Job& job, EngineId engine);
  Time EndOf(const Engine& engine) const;
  void KillUnusedEngines();
  bool MakeRoomForEngine();
  size_t Draining() const;
  bool HasEnginesToSpare() const;
  void AssignEngines();
  void DispatchPool(Pools::iterator pool);
  void DispatchWaitingJobs();
  Time NextEngineDeadline() const;

  // processes.cc: which of an environment's processes a job goes to.
  void On(const Stalled& event);
  void DispatchToProcesses(Pools::iterator pool);
  EngineId ProcessAt(Pools::iterator pool, size_t place);
  EngineId ProcessForCall(const Pool& pool) const;
  void AddProcesses(Pools::iterator pool, size_t starting);
  void RecallFromStalled(const Pool& pool);
  uint32_t WidthOf(const Job& job) const;
  void AddMembers(Job& job);
  void LoseMember(Job& job, EngineId engine);
  void EndMember(Job& job, Ended& event, const Assignment& assignment);

  // crashes.cc: which job, or item, has caused a crash or a hang.
  void On(const Overdue& event);
  void On(const EngineDied& event);
  std::set<JobId> AncestorsOf(const std::set<JobId>& jobs) const;
  void OnFailedLaunch(const Environment& environment, const EngineDied& death);
  static void AddSuspects(Job& job, const std::vector<uint64_t>& items);
  void AttributeCrash(Job& job, const EngineDied& crash, bool alone, bool is_process);
  void ApplyRetryPolicy(Job& job, Outcome outcome);

  const Options options_;
  std::minstd_rand random_;
  Time now_;

  std::unordered_map<JobId, Job> jobs_;
  std::set<std::pair<JobId, JobId>> children_;  // Each after its parent.
  std::set<std::pair<JobId, JobId>> chained_;   // Each after the source that it awaits.
  std::set<std::pair<uint64_t, JobId>> owned_;  // Each after its session.
  std::set<JobId> spread_;                      // Those that are in engines.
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
