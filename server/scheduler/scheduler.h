// Decides which job runs where, and what becomes of it. A state machine without I/O, threads or a
// clock: events and the time go in, actions come out. Not thread-safe.
//
//                 +-- retry --> kBackingOff --+
//                 |                           v
//   kStopping <-- kRunning <-- kHanded <-- kWaiting <-- Admitted
//       |            |            |           ^
//       +-> Finish <-+            +-----------+  recalled, or its engine died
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
#include "server/scheduler/events.h"
#include "server/scheduler/job.h"

namespace treadle::scheduler {

class Scheduler {
 public:
  struct Options {
    // Threads in an engine. It also scales how many engines may run single jobs.
    size_t workers = 1;
    // How long an interrupted job may go on before its engine is replaced.
    Duration stop_grace = std::chrono::seconds(2);
    // How long that engine's other jobs then have to finish, before they run again elsewhere.
    Duration bystander_grace = std::chrono::seconds(10);
    uint32_t seed = 0;
  };

  explicit Scheduler(const Options& options);

  // `now` must never go back.
  void Handle(Time now, Event event);
  // Fires the timers that are due, hands out what can run, and returns all that is to be done since
  // the last call. Call it after each batch of events, and at NextDeadline().
  std::vector<Action> Settle(Time now);
  Time NextDeadline() const;

  // Whether what this attempt reports may still be stored.
  bool IsCurrent(const Attempt& attempt) const;
  size_t unfinished_jobs() const { return jobs_.size(); }
  size_t running_jobs() const { return running_jobs_; }
  // Shutdown was requested, and every engine has ended.
  bool stopped() const { return stopping_ && engines_.empty(); }

 private:
  enum class Phase : uint8_t { kWaiting, kBackingOff, kHanded, kRunning, kStopping };

  struct Job {
    JobId id = 0;
    Policy policy;
    Record record;
    Time admitted;
    uint32_t attempts_explained = 0;  // By a Setback, or by an earlier outcome.
    Phase phase = Phase::kWaiting;
    Backlog::Kind kind = Backlog::kCall;
    EngineId engine = 0;          // From kHanded on.
    Time deadline = Time::max();  // Of the backoff, the timeout or the grace to stop.
    Verdict verdict;              // In kStopping: what applies once it has stopped.
    std::vector<uint64_t> suspects;
    std::map<uint64_t, uint32_t> item_retries;  // Spent on crashes and hangs.

    Backlog::Entry entry() const { return {.job = id, .policy = &policy, .kind = kind}; }
  };

  struct Engine {
    bool solo = false;
    bool ready = false;
    bool retired = false;  // It gets no more jobs, and is killed when it has none.
    bool killed = false;
    Time kill_at = Time::max();
    std::set<JobId> jobs;
  };

  // scheduler.cc: a job's life.
  void On(Admitted& event);
  void On(const CancelRequested& event);
  void On(const QueuePaused& event);
  void On(const Started& event);
  void On(const Advanced& event);
  void On(const Waited& event);
  void On(Failing& event);
  void On(Ended& event);
  Job* Find(const Attempt& attempt);
  void Explain(Job& job, const Verdict& verdict);
  void Enqueue(Job& job);
  void Hand(Job& job, EngineId engine);
  void Stop(Job& job, Verdict verdict);
  void TakeBack(Job& job);
  void Retry(Job& job, uint32_t number);
  void Conclude(Job& job, Verdict verdict);
  void SetDeadline(Job& job, Time deadline);
  void OnDeadline(Job& job);

  // engines.cc: an engine's life.
  void On(const ShutdownRequested& event);
  void On(const EngineReady& event);
  void On(const EngineWorn& event);
  EngineId Launch(bool solo);
  void Retire(EngineId id, Time kill_at);
  void Abandon(Job& job);
  bool Overcommitted() const;
  void HandOut();
  void KillSpentEngines();

  // blame.cc: who pays for a crash or a hang.
  void On(const Overdue& event);
  void On(const EngineDied& event);
  void Investigate(Job& job, const EngineDied& crash, bool solo);
  void Sentence(Job& job, Verdict verdict);

  const Options options_;
  std::minstd_rand random_;
  Time now_;

  std::unordered_map<JobId, Job> jobs_;
  size_t running_jobs_ = 0;
  Backlog backlog_;
  std::set<std::pair<Time, JobId>> deadlines_;

  std::map<EngineId, Engine> engines_;
  EngineId last_engine_ = 0;
  EngineId shared_engine_ = 0;  // Zero if there is none.
  uint32_t failed_launches_ = 0;
  Time launch_at_ = Time::min();  // No engine starts earlier.
  bool stopping_ = false;

  std::set<JobId> changed_;
  std::vector<Action> actions_;
};

}  // namespace treadle::scheduler
