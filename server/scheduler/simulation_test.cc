// Drives the scheduler with a random world of clients, consumers, engines, crashes and restarts,
// and checks its promises after every event.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <ranges>
#include <set>

#include "absl/functional/overload.h"
#include "server/scheduler/reruns.h"
#include "server/scheduler/scheduler.h"
#include "server/scheduler/simulated_consumers.h"

namespace treadle::scheduler {
namespace {

using std::chrono::milliseconds;
using Cause = Outcome::Cause;
using How = Ended::How;
using State = StoredState::State;

// What a job's code does. A job with items does it in item kBadItem. One that waits does so without
// a worker, for something outside, and then succeeds.
enum class Nature : uint8_t { kSucceeds, kRaises, kCrashes, kHangs, kWaits };
constexpr uint64_t kBadItem = 7;
constexpr size_t kWorkers = 2;
constexpr size_t kMaxEngines = 3;

struct StoredJob {
  Policy policy;
  Environment environment;
  Nature nature = Nature::kSucceeds;
  Record record;
  bool cancelling = false;
  bool orphaned = false;  // Its parent has failed, or its session has ended.
  State state = State::kUnfinished;
  bool poisoned = false;
  uint32_t failures_reported = 0;
  uint32_t outside_kills = 0;
  uint32_t failed_attempts = 0;
  size_t batches = 0;
  size_t checkpoints = 0;
  // Of its attempt in processes: those that have left with work, and that nobody has made up for.
  std::set<EngineId> lost_members;

  StoredState Stored() const {
    return {.state = state,
            .record = record,
            .cancel_requested = cancelling,
            .has_failed_items = poisoned};
  }
  void Apply(const Discard& discard) {
    if (discard.batches) batches = 0;
    if (discard.checkpoints) checkpoints = 0;
  }
};

struct FakeEngine {
  struct Task {
    Dispatch dispatch;
    bool started = false;
    bool waiting = false;
    bool recalled = false;
    bool interrupted = false;

    Attempt attempt() const { return {dispatch.job, dispatch.fence, dispatch.engine}; }
  };
  bool ready = false;
  bool killed = false;
  bool exclusive = false;
  bool written_off = false;
  bool is_exempt = false;  // For which it may have been started past the cap.
  size_t jobs_ever = 0;
  Environment environment;
  Grant grant;
  std::map<JobId, Task> tasks;

  size_t Ready() const {
    return std::ranges::count_if(tasks, [](const auto& it) { return !it.second.started; });
  }
  size_t Busy() const {
    return std::ranges::count_if(
        tasks, [](const auto& it) { return it.second.started && !it.second.waiting; });
  }
};

class World {
 public:
  explicit World(uint32_t seed) : random_(seed) { Restart(); }

  void Step(bool calm) {
    const uint32_t roll = Below(1000);
    if (calm || roll >= 300) {
      roll % 10 == 0 ? Pass(milliseconds(Below(1500))) : StepAnEngine();
      if (roll % 4 == 0) consumers_.Step(now_, calm);
    } else if (roll < 240) {
      if (jobs_.size() < 60) Submit();
    } else if (roll < 248) {
      roll < 245 ? Retry() : ResubmitAChild();
    } else if (roll < 250) {
      EndSession();
    } else if (roll < 275) {
      Cancel();
    } else if (roll < 290) {
      Pause(Queue(), Below(3) == 0);
    } else if (roll < 299 && !engines_.empty()) {
      const EngineId engine = Any(engines_).first;
      roll < 295 ? Feed(RetireRequested{engine}) : Die(engine, EngineDied::Fault::kDoubtful);
    } else if (Below(5) == 0) {
      Restart();
    }
  }

  void ResumeAll() {
    for (const std::string& queue : std::set(paused_)) Pause(queue, false);
  }

  // Whether any job is left that does not wait for the outside, itself or through its source.
  bool HasReadyJobs() const {
    return std::ranges::any_of(jobs_, [this](const auto& it) {
      const StoredJob& job = it.second;
      if (jobs_.contains(job.policy.source)) return false;
      return job.nature != Nature::kWaits || !job.record.running;
    });
  }

  bool outside_answers = true;
  size_t events = 0;
  std::map<Cause, size_t> outcomes;
  std::map<Resume, size_t> resumed;  // Dispatches of jobs that had stored something to go on from.
  size_t reopened_children = 0;
  size_t taken_over = 0;  // Lost members, by others of the same attempt.
  size_t unfinished() const { return jobs_.size(); }
  const SimulatedConsumers& consumers() const { return consumers_; }

 private:
  uint32_t Below(uint32_t limit) { return random_() % limit; }
  std::string Queue() { return std::string(1, static_cast<char>('a' + Below(3))); }
  Environment AnyEnvironment() {
    const uint32_t roll = Below(10);
    if (roll >= 4) return {.runtime = roll == 4 ? "old" : "", .bundle = Queue()};
    return {.runtime = roll < 2 ? "processes" : "client",
            .bundle = Queue(),
            .in_processes = true,
            .is_clients = roll >= 2};
  }
  template <typename Map>
  Map::reference Any(Map& map) {
    return *std::next(map.begin(), Below(map.size()));
  }

  void Restart() {
    scheduler_ = std::make_unique<Scheduler>(Scheduler::Options{.workers = kWorkers,
                                                                .runtimes = {"old", "processes"},
                                                                .max_engines = kMaxEngines,
                                                                .engine_idle = milliseconds(20'000),
                                                                .seed = Below(99)});
    engines_.clear();
    for (const std::string& queue : paused_) scheduler_->Handle(now_, QueuePaused{queue, true});
    ++session_;
    for (auto& [id, job] : jobs_) {
      const auto parent = ended_.find(job.policy.parent);
      const Admitted::Recovery recovery{
          .cancel_requested = job.cancelling,
          .parent = parent == ended_.end() ? State::kUnfinished : parent->second.state};
      job.orphaned = recovery.parent == State::kFailed || recovery.parent == State::kCancelled ||
                     !job.policy.durable;
      scheduler_->Handle(now_, Admitted{id, job.policy, job.record, job.environment, recovery});
    }
    consumers_.Restart(now_);
    Pass({});
  }

  void Submit() {
    StoredJob job{.policy = {.queue = Queue(),
                             .priority = static_cast<int>(Below(3)),
                             .has_items = Below(3) == 0,
                             .exclusive = Below(12) == 0,
                             .allows_failed_items = Below(2) == 0,
                             .retries = Below(3),
                             .retry_crashes = Below(2) == 0,
                             .retry_timeouts = Below(2) == 0},
                  .environment = AnyEnvironment(),
                  .nature = Below(4) == 0 ? static_cast<Nature>(Below(4)) : Nature::kSucceeds};
    if (job.nature == Nature::kHangs || Below(10) == 0) job.policy.timeout = milliseconds(5000);
    if (job.policy.has_items) {
      job.policy.resume = Below(2) == 0 ? Resume::kFromBatches : Resume::kFromCheckpoints;
    }
    if (!jobs_.empty() && Below(8) == 0) job.policy.source = Any(jobs_).first;
    if (Below(6) == 0) job.nature = Nature::kWaits;
    if (Below(10) == 0) {
      job.policy.durable = false;
      job.policy.session = session_;
      if (job.policy.has_items && !job.policy.exclusive && Below(2) == 0) {
        job.policy.restartable = false;
        job.policy.open_ended = true;
        job.policy.process = Below(kWorkers);
      }
    } else if (!jobs_.empty() && Below(10) == 0) {
      const auto& [id, parent] = Any(jobs_);
      if (!CanHaveChildren(parent.Stored()) || parent.orphaned || IsOrphaned(parent)) return;
      job.policy.parent = id;
      job.policy.priority = parent.policy.priority + 1;
      job.environment = parent.environment;
    }
    jobs_[++last_job_] = job;
    if (job.policy.parent != 0) children_.emplace(job.policy.parent, last_job_);
    Feed(Admitted{last_job_, job.policy, {}, job.environment});
  }

  void Cancel() {
    auto& jobs = Below(8) == 0 ? ended_ : jobs_;
    if (jobs.empty()) return;
    auto& [id, job] = Any(jobs);
    ASSERT_EQ(CanCancel(job.Stored()), jobs_.contains(id));
    if (!jobs_.contains(id)) return;
    job.cancelling = true;
    Feed(CancelRequested{id});
  }

  void EndSession() {
    for (auto& [id, job] : jobs_) job.orphaned |= job.policy.session == session_;
    Feed(SessionEnded{session_++});
  }

  bool IsSource(JobId id) const {
    return std::ranges::any_of(jobs_, [&](auto& it) { return it.second.policy.source == id; });
  }

  void Retry() {
    if (ended_.empty()) return;
    const auto& [id, job] =
        *std::prev(ended_.end(), 1 + Below(std::min<size_t>(ended_.size(), 20)));
    StoredState stored = job.Stored();
    stored.is_source = IsSource(id);
    const RetryAnswer answer = AnswerRetry(stored);
    EXPECT_EQ(answer == RetryAnswer::kReopen,
              job.state != State::kSucceeded || (job.poisoned && !stored.is_source));
    if (answer == RetryAnswer::kReopen && job.policy.parent == 0) Reopen(id);
  }

  // As a parent does that runs again. It must get a child that has succeeded, or still can.
  void ResubmitAChild() {
    for (const auto& [parent_id, id] : children_) {
      const auto parent = jobs_.find(parent_id);
      if (parent == jobs_.end() || !CanHaveChildren(parent->second.Stored()) ||
          parent->second.orphaned || IsOrphaned(parent->second)) {
        continue;
      }
      const StoredJob& child = jobs_.contains(id) ? jobs_.at(id) : ended_.at(id);
      const RerunAnswer answer = AnswerRerun(child.Stored());
      EXPECT_EQ(answer == RerunAnswer::kKeep,
                child.state == State::kSucceeded || (jobs_.contains(id) && !child.cancelling));
      if (answer != RerunAnswer::kReopen) continue;
      ++reopened_children;
      return Reopen(id);
    }
  }

  void Reopen(JobId id) {
    if (IsSource(id) || !ended_.at(id).policy.durable) return;
    const StoredJob last = ended_.extract(id).mapped();
    consumers_.OnRetry(id);
    StoredJob& job = jobs_[id] = {.policy = last.policy,
                                  .environment = last.environment,
                                  .nature = last.nature,
                                  .record = Reopened(last.record),
                                  .failed_attempts = last.record.attempts,
                                  .batches = last.batches,
                                  .checkpoints = last.checkpoints};
    Write(DiscardForRerun(id, job.policy.resume));
    Feed(Admitted{id, job.policy, job.record, job.environment});
  }

  void Pause(const std::string& queue, bool paused) {
    paused_.erase(queue);
    if (paused) paused_.insert(queue);
    Feed(QueuePaused{queue, paused});
  }

  void StepAnEngine() {
    if (engines_.empty()) return;
    auto& [id, engine] = Any(engines_);
    if (engine.killed && Below(2) == 0) return Die(id, EngineDied::Fault::kOwn);
    if (!std::exchange(engine.ready, true)) return Feed(EngineReady{id});
    if (engine.grant.shared && Below(3) == 0) {
      return Feed(Usage{id, engine.grant.number, engine.Busy(), engine.Ready()});
    }
    if (engine.environment.in_processes && Below(10) == 0) {
      return Feed(Stalled{id, engine.Busy() > 0});
    }
    if (!engine.tasks.empty()) StepATask(id, engine, Any(engine.tasks).second);
  }

  void StepATask(EngineId id, FakeEngine& engine, FakeEngine::Task& task) {
    const Attempt attempt = task.attempt();
    const auto end = [&](How how) {
      if (task.dispatch.member && how == How::kSucceeded && scheduler_->IsCurrent(attempt)) {
        for (const EngineId lost : task.dispatch.member->lost) {
          taken_over += jobs_.at(attempt.job).lost_members.erase(lost);
        }
      }
      engine.tasks.erase(attempt.job);
      Feed(Ended{attempt, how});
    };
    if (!task.started) {
      if (task.recalled || task.interrupted) return end(How::kStopped);
      task.started = engine.Busy() <
                     std::min(engine.grant.slots, engine.environment.in_processes ? 1 : kWorkers);
      if (task.started) Feed(Started{attempt});
      return;
    }
    if (!scheduler_->IsCurrent(attempt)) {
      if (Below(4) == 0) end(How::kSucceeded);  // Abandoned, and late: it must count for nothing.
      return;
    }
    StepItsCode(id, task, end);
  }

  void StepItsWait(FakeEngine::Task& task, const std::function<void(How)>& end) {
    const Attempt attempt = task.attempt();
    if (!std::exchange(task.waiting, true)) return Feed(Awaiting{attempt});
    if (task.interrupted || outside_answers)
      end(task.interrupted ? How::kStopped : How::kSucceeded);
  }

  void StepItsCode(EngineId id, FakeEngine::Task& task, const std::function<void(How)>& end) {
    const Attempt attempt = task.attempt();
    StoredJob& job = jobs_.at(attempt.job);
    const Nature nature = job.poisoned ? Nature::kSucceeds : job.nature;
    if (nature == Nature::kWaits) return StepItsWait(task, end);
    if (Below(4) == 0) {
      ++job.batches;
      job.checkpoints += job.policy.resume == Resume::kFromCheckpoints ? 1 : 0;
      if (Below(20) == 0) Feed(Failing{.attempt = attempt, .cause = Cause::kNoRoom});
    } else if (nature == Nature::kHangs) {
      if (job.policy.has_items && Below(4) == 0) Feed(Overdue{id, attempt.job, kBadItem});
    } else if (nature == Nature::kCrashes) {
      Die(id, EngineDied::Fault::kOwn);
    } else if (nature == Nature::kSucceeds) {
      end(task.interrupted && Below(2) == 0 ? How::kStopped : How::kSucceeded);
    } else if (job.policy.has_items && !task.interrupted) {
      Feed(Failing{attempt});
    } else {
      ++job.failures_reported;
      end(job.policy.has_items ? How::kFailed : How::kFailedRetryably);
    }
  }

  void Die(EngineId id, EngineDied::Fault fault) {
    EngineDied death{.engine = id, .fault = fault};
    for (const auto& [job, task] : engines_.at(id).tasks) {
      if (task.dispatch.member && scheduler_->IsCurrent(task.attempt()))
        jobs_.at(job).lost_members.insert(id);
      // With no worker busy, a thread of any job may be at fault.
      if (task.waiting && jobs_.contains(job) && fault != EngineDied::Fault::kOwn)
        ++jobs_.at(job).outside_kills;
      if (!task.started || task.waiting) continue;
      const auto stored = jobs_.find(job);
      if (stored != jobs_.end() && fault != EngineDied::Fault::kOwn) ++stored->second.outside_kills;
      const bool bad = stored != jobs_.end() && stored->second.nature == Nature::kCrashes &&
                       !stored->second.poisoned;
      death.activities.push_back({job, bad ? kBadItem : 100 + Below(1000)});
    }
    engines_.erase(id);
    Feed(death);
  }

  void Feed(Event event) {
    scheduler_->Handle(now_, std::move(event));
    Pass({});
  }

  void Pass(Duration time) {
    ++events;
    now_ += time;
    const std::vector<Action> actions = scheduler_->Tick(now_);
    // As the coordinator does: the writes first.
    for (const Action& action : actions) {
      std::visit(absl::Overload{[this](const Persist& it) { Write(it); },
                                [this](const Finish& it) { Write(it); },
                                [this](const FailedAttempt& it) { Write(it); },
                                [this](const PoisonItem& it) { Write(it); },
                                [this](const Discard& it) { Write(it); }, [](const auto&) {}},
                 action);
    }
    for (const Action& action : actions) {
      std::visit(
          absl::Overload{
              [this](const StartEngine& it) {
                EXPECT_TRUE(engines_.try_emplace(it.engine, FakeEngine{.environment = {it.runtime}})
                                .second);
              },
              [this](const Grant& it) { engines_.at(it.engine).grant = it; },
              [this](const KillEngine& it) { engines_.at(it.engine).killed = true; },
              [this](const Dispatch& it) { Perform(it); },
              [this](const Recall& it) { engines_.at(it.engine).tasks.at(it.job).recalled = true; },
              [this](const Interrupt& it) {
                engines_.at(it.engine).tasks.at(it.job).interrupted = true;
              },
              [](const auto&) {}},
          action);
    }
    EXPECT_EQ(scheduler_->unfinished_jobs(), jobs_.size()) << "a job was lost";
    EXPECT_EQ(scheduler_->running_jobs(), std::ranges::count_if(jobs_, [](const auto& it) {
                return it.second.record.running;
              }));
    EXPECT_GT(scheduler_->NextDeadline(), now_) << "the coordinator would spin";
    CheckLimits();
  }

  // Others wait for a child, or for a lost member's work. So children and spread jobs may get
  // engines past the cap. An environment's processes count as one engine.
  void NoteExemption(FakeEngine& engine, bool is_awaited) {
    engine.is_exempt |= is_awaited;
    if (!engine.environment.in_processes) return;
    auto others = std::views::values(engines_) | std::views::filter([&](const FakeEngine& it) {
                    return it.environment == engine.environment;
                  });
    const bool is_exempt = std::ranges::any_of(others, &FakeEngine::is_exempt);
    for (FakeEngine& it : others) it.is_exempt = is_exempt;
  }

  void CheckLimits() {
    size_t shared = 0;
    std::set<Environment> in_processes;
    size_t busy = 0;
    for (auto& [id, engine] : engines_) {
      const bool only_waits =
          !engine.tasks.empty() && std::ranges::all_of(engine.tasks, [this](const auto& it) {
            return it.second.waiting || !scheduler_->IsCurrent(it.second.attempt());
          });
      if (!engine.killed && !engine.exclusive && engine.jobs_ever > 0 && !only_waits &&
          !engine.is_exempt &&
          (!engine.environment.in_processes || in_processes.insert(engine.environment).second))
        ++shared;
      // Where a job was abandoned, its slot is not waited for.
      const auto is_current = [this](const auto& it) {
        return scheduler_->IsCurrent(it.second.attempt());
      };
      engine.written_off |= !std::ranges::all_of(engine.tasks, is_current);
      if (!engine.written_off) busy += engine.Busy();
    }
    EXPECT_LE(shared, kMaxEngines + kWorkers);
    EXPECT_LE(busy, kWorkers);
  }

  void Write(const Persist& persist) {
    StoredJob& job = jobs_.at(persist.job);
    EXPECT_GE(persist.record.fence, job.record.fence);
    EXPECT_TRUE(persist.record.attempts <= persist.record.fence || job.environment.in_processes);
    EXPECT_LE(persist.record.retries_spent, job.policy.retries);
    if (job.nature == Nature::kSucceeds && !job.policy.timeout && job.outside_kills < 3) {
      EXPECT_EQ(persist.record.retries_spent, 0) << "a bystander paid";
    }
    job.record = persist.record;
  }

  void Write(const FailedAttempt& failed) {
    // A restart may come while a failed attempt's other members stop. The store keeps the first.
    const StoredJob& job = jobs_.at(failed.job);
    if (job.environment.in_processes && failed.attempt == job.failed_attempts) return;
    EXPECT_EQ(failed.attempt, ++jobs_.at(failed.job).failed_attempts)
        << "an attempt is unexplained";
  }

  void Write(const PoisonItem& poison) {
    StoredJob& job = jobs_.at(poison.job);
    EXPECT_TRUE(job.policy.has_items && job.policy.allows_failed_items);
    if (job.outside_kills < 3) {
      EXPECT_EQ(poison.outcome.item, kBadItem) << "an innocent item was poisoned";
    }
    job.poisoned = true;
  }

  void Write(const Discard& discard) {
    StoredJob& job = jobs_.at(discard.job);
    EXPECT_FALSE(discard.batches && job.policy.resume == Resume::kFromBatches)
        << "finished items would run again";
    EXPECT_FALSE(discard.checkpoints) << "a rerun would lose its checkpoints";
    job.Apply(discard);
  }

  void Write(const Finish& finish) {
    ASSERT_TRUE(jobs_.contains(finish.job)) << "a second outcome";
    StoredJob& job = ended_[finish.job] = jobs_.extract(finish.job).mapped();
    const Cause cause = finish.outcome.cause;
    job.record = finish.record;
    job.state = cause == Cause::kSucceeded   ? State::kSucceeded
                : cause == Cause::kCancelled ? State::kCancelled
                                             : State::kFailed;
    CheckWhatStays(finish, job);
    if (cause != Cause::kSucceeded) Orphan(finish.job);
    EXPECT_TRUE(cause != Cause::kSucceeded || job.lost_members.empty()) << "items are missing";
    consumers_.OnFinish(finish);
    ++outcomes[cause];
    EXPECT_EQ(cause == Cause::kCancelled, job.cancelling || job.orphaned || IsOrphaned(job))
        << "the cause is " << static_cast<int>(cause);
    EXPECT_TRUE(cause != Cause::kSucceeded || job.nature == Nature::kSucceeds ||
                job.nature == Nature::kWaits || job.poisoned);
    EXPECT_TRUE(cause != Cause::kTimedOut || job.policy.timeout);
    EXPECT_TRUE(cause != Cause::kCrashed || job.nature == Nature::kCrashes ||
                job.outside_kills >= 3 || !job.policy.restartable);
    EXPECT_TRUE(cause != Cause::kFailed || job.nature == Nature::kRaises);
    if (cause == Cause::kFailed && !job.policy.has_items && !job.policy.timeout &&
        job.outside_kills < 3) {
      EXPECT_EQ(job.failures_reported, job.policy.retries + 1);
    }
  }

  static void CheckWhatStays(const Finish& finish, StoredJob& job) {
    const StoredJob before = job;
    job.Apply(DiscardAtFinish(finish, job.Stored()));
    const bool too_large = finish.outcome.cause == Cause::kNoRoom;
    EXPECT_EQ(job.batches, too_large ? 0 : before.batches);
    const bool can_resume = job.state == State::kFailed && !job.poisoned && !too_large;
    EXPECT_EQ(job.checkpoints, can_resume ? before.checkpoints : 0);
  }

  void Orphan(JobId parent) {
    for (auto& [id, job] : jobs_) job.orphaned |= job.policy.parent == parent;
  }

  // Children are cancelled with their parent, before that has stopped.
  bool IsOrphaned(const StoredJob& job) const {
    const auto parent = jobs_.find(job.policy.parent);
    return parent != jobs_.end() &&
           (parent->second.cancelling || parent->second.orphaned || IsOrphaned(parent->second));
  }

  void Perform(const Dispatch& dispatch) {
    StoredJob& job = jobs_.at(dispatch.job);
    const bool joins = std::ranges::any_of(engines_, [&](const auto& it) {
      const auto task = it.second.tasks.find(dispatch.job);
      return task != it.second.tasks.end() && scheduler_->IsCurrent(task->second.attempt());
    });
    EXPECT_TRUE(!joins || dispatch.member) << "it would run twice";
    if (!joins) job.lost_members.clear();
    EXPECT_TRUE(job.record.fence == dispatch.fence ||
                (job.record.fence == 0 && dispatch.fence == 1))
        << "it would run unrecorded";
    EXPECT_FALSE((paused_.contains(job.policy.queue) && !job.record.running) || job.cancelling);
    EXPECT_FALSE(jobs_.contains(job.policy.source)) << "it would run before its source has ended";
    EXPECT_TRUE(job.policy.restartable || job.record.attempts == 0) << "it would start twice";
    EXPECT_TRUE(job.batches == 0 || job.policy.resume == Resume::kFromBatches || joins)
        << "its result would mix two attempts";
    if (job.batches > 0 || job.checkpoints > 0) ++resumed[job.policy.resume];
    FakeEngine& engine = engines_.at(dispatch.engine);
    EXPECT_EQ(engine.environment.runtime, job.environment.runtime);
    if (engine.jobs_ever == 0) engine.environment = job.environment;
    EXPECT_TRUE(engine.environment == job.environment) << "it would run with other code";
    NoteExemption(engine, job.policy.parent != 0 || dispatch.member.has_value());
    engine.exclusive |=
        job.policy.exclusive || (job.record.suspect && !job.policy.open_ended && !joins);
    EXPECT_FALSE(engine.killed || (++engine.jobs_ever > 1 && engine.exclusive));
    EXPECT_TRUE(engine.tasks.emplace(dispatch.job, FakeEngine::Task{dispatch}).second);
  }

  std::mt19937 random_;
  Time now_;
  std::unique_ptr<Scheduler> scheduler_;
  std::map<EngineId, FakeEngine> engines_;
  SimulatedConsumers consumers_{random_};
  uint64_t session_ = 0;

  // What a restart keeps.
  JobId last_job_ = 0;
  std::map<JobId, StoredJob> jobs_;
  std::map<JobId, StoredJob> ended_;
  std::set<std::pair<JobId, JobId>, std::greater<>> children_;  // Each after its parent.
  std::set<std::string> paused_;
};

class Simulation : public testing::TestWithParam<uint32_t> {};

TEST_P(Simulation, KeepsEveryPromiseAndFinishesEveryJob) {
  World world(GetParam());
  while (world.events < 500'000 && !HasFailure()) world.Step(/*calm=*/false);
  world.ResumeAll();
  for (int step = 0; step < 1'000'000 && world.unfinished() > 0 && !HasFailure(); ++step) {
    world.Step(/*calm=*/true);
  }
  EXPECT_EQ(world.unfinished(), 0);
  for (int step = 0; step < 1'000'000 && world.consumers().unacknowledged() > 0; ++step) {
    world.Step(/*calm=*/true);
  }
  EXPECT_EQ(world.consumers().unacknowledged(), 0);
  EXPECT_GT(world.consumers().late_requests(), 100) << "too tame a world";
  EXPECT_GT(world.resumed[Resume::kFromBatches], 50) << "too tame a world";
  EXPECT_GT(world.resumed[Resume::kFromCheckpoints], 50) << "too tame a world";
  EXPECT_GT(world.reopened_children, 10) << "too tame a world";
  EXPECT_GT(world.taken_over, 10) << "too tame a world";
  for (const Cause cause : {Cause::kSucceeded, Cause::kFailed, Cause::kCancelled, Cause::kTimedOut,
                            Cause::kCrashed, Cause::kNoRoom}) {
    EXPECT_GT(world.outcomes[cause], 50) << "too tame a world";
  }
}

TEST_P(Simulation, AReadyJobStartsHoweverManyOthersWait) {
  World world(GetParam());
  world.outside_answers = false;
  for (int round = 0; round < 20 && !HasFailure(); ++round) {
    for (int step = 0; step < 2000; ++step) world.Step(/*calm=*/false);
    world.ResumeAll();
    for (int step = 0; step < 300'000 && world.HasReadyJobs(); ++step) world.Step(/*calm=*/true);
    EXPECT_FALSE(world.HasReadyJobs());
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Simulation, testing::Values(1, 2, 3, 4));

}  // namespace
}  // namespace treadle::scheduler
