// Drives the scheduler with a random world of clients, consumers, engines, crashes and restarts,
// and checks its promises after every event.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>

#include "absl/functional/overload.h"
#include "server/scheduler/reopening.h"
#include "server/scheduler/scheduler.h"
#include "server/scheduler/simulated_consumers.h"

namespace treadle::scheduler {
namespace {

using std::chrono::milliseconds;
using Cause = Verdict::Cause;
using How = Ended::How;

// What a job's code does. A wide job does it in item kBadItem. One that waits does so without a
// worker, for something outside, and then succeeds.
enum class Nature : uint8_t { kSucceeds, kRaises, kCrashes, kHangs, kWaits };
constexpr uint64_t kBadItem = 7;
constexpr size_t kWorkers = 2;
constexpr size_t kMaxEngines = 3;

struct StoredJob {
  Policy policy;
  Habitat habitat;
  Nature nature = Nature::kSucceeds;
  Record record;
  bool cancelling = false;
  bool orphaned = false;  // Its parent has failed, or its session has ended.
  Standing::State state = Standing::State::kUnfinished;
  bool condemned = false;
  uint32_t failures_reported = 0;
  uint32_t outside_kills = 0;
  uint32_t setbacks = 0;
};

struct FakeEngine {
  struct Run {
    Dispatch dispatch;
    bool started = false;
    bool waiting = false;
    bool recalled = false;
    bool interrupted = false;
  };
  bool ready = false;
  bool killed = false;
  bool exclusive = false;
  bool written_off = false;
  bool had_child = false;  // For which it may have been started past the cap.
  size_t jobs_ever = 0;
  Habitat habitat;
  Grant grant;
  std::map<JobId, Run> runs;

  size_t Ready() const {
    return std::ranges::count_if(runs, [](const auto& it) { return !it.second.started; });
  }
  size_t Busy() const {
    return std::ranges::count_if(
        runs, [](const auto& it) { return it.second.started && !it.second.waiting; });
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
      Retry();
    } else if (roll < 250) {
      EndSession();
    } else if (roll < 275) {
      Cancel();
    } else if (roll < 290) {
      Pause(Queue(), Below(3) == 0);
    } else if (roll < 299 && !engines_.empty()) {
      const EngineId engine = Any(engines_).first;
      roll < 295 ? Feed(EngineWorn{engine}) : Die(engine, EngineDied::Fault::kDoubtful);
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
  size_t unfinished() const { return jobs_.size(); }
  const SimulatedConsumers& consumers() const { return consumers_; }

 private:
  uint32_t Below(uint32_t limit) { return random_() % limit; }
  std::string Queue() { return std::string(1, static_cast<char>('a' + Below(3))); }
  template <typename Map>
  Map::reference Any(Map& map) {
    return *std::next(map.begin(), Below(map.size()));
  }

  void Restart() {
    scheduler_ = std::make_unique<Scheduler>(Scheduler::Options{.workers = kWorkers,
                                                                .runtimes = {"old"},
                                                                .max_engines = kMaxEngines,
                                                                .engine_idle = milliseconds(20'000),
                                                                .seed = Below(99)});
    engines_.clear();
    for (const std::string& queue : paused_) scheduler_->Handle(now_, QueuePaused{queue, true});
    ++session_;
    for (auto& [id, job] : jobs_) {
      const auto parent = ended_.find(job.policy.parent);
      const bool parent_failed =
          parent != ended_.end() && parent->second.state != Standing::State::kSucceeded;
      job.orphaned = parent_failed || !job.policy.durable;
      scheduler_->Handle(
          now_,
          Admitted{id, job.policy, job.record, job.habitat, {{job.cancelling, parent_failed}}});
    }
    consumers_.Restart(now_);
    Pass({});
  }

  void Submit() {
    StoredJob job{.policy = {.queue = Queue(),
                             .priority = static_cast<int>(Below(3)),
                             .wide = Below(3) == 0,
                             .isolated = Below(12) == 0,
                             .tolerant = Below(2) == 0,
                             .retries = Below(3),
                             .retry_crashes = Below(2) == 0,
                             .retry_timeouts = Below(2) == 0},
                  .habitat = {.runtime = Below(5) == 0 ? "old" : "", .bundle = Queue()},
                  .nature = Below(4) == 0 ? static_cast<Nature>(Below(4)) : Nature::kSucceeds};
    if (job.nature == Nature::kHangs || Below(10) == 0) job.policy.timeout = milliseconds(5000);
    if (!jobs_.empty() && Below(8) == 0) job.policy.source = Any(jobs_).first;
    if (Below(6) == 0) job.nature = Nature::kWaits;
    if (Below(10) == 0) {
      job.policy.durable = false;
      job.policy.session = session_;
    } else if (!jobs_.empty() && Below(10) == 0) {
      const auto& [id, parent] = Any(jobs_);
      if (parent.cancelling || parent.orphaned || IsOrphaned(parent)) return;
      job.policy.parent = id;
      job.policy.priority = parent.policy.priority + 1;
      job.habitat = parent.habitat;
    }
    jobs_[++last_job_] = job;
    Feed(Admitted{last_job_, job.policy, {}, job.habitat});
  }

  void Cancel() {
    if (jobs_.empty()) return;
    auto& [id, job] = Any(jobs_);
    job.cancelling = true;
    Feed(CancelRequested{id});
  }

  void EndSession() {
    for (auto& [id, job] : jobs_) job.orphaned |= job.policy.session == session_;
    Feed(SessionEnded{session_++});
  }

  void Retry() {
    if (ended_.empty()) return;
    const JobId id = std::prev(ended_.end(), 1 + Below(std::min<size_t>(ended_.size(), 20)))->first;
    StoredJob job = ended_.at(id);
    const bool is_source =
        std::ranges::any_of(jobs_, [&](const auto& it) { return it.second.policy.source == id; });
    const RetryAnswer answer = AnswerRetry(
        {.state = job.state, .has_failed_items = job.condemned, .is_source = is_source});
    EXPECT_TRUE(answer == RetryAnswer::kReopen || job.state == Standing::State::kSucceeded);
    if (answer != RetryAnswer::kReopen || is_source || !job.policy.durable ||
        job.policy.parent != 0)
      return;
    ended_.erase(id);
    consumers_.OnRetry(id);
    const Record record = Reopened(job.record);
    jobs_[id] = {.policy = job.policy,
                 .habitat = job.habitat,
                 .nature = job.nature,
                 .record = record,
                 .setbacks = record.attempts};
    Feed(Admitted{id, job.policy, record, job.habitat});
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
    if (!engine.runs.empty()) StepARun(id, engine, Any(engine.runs).second);
  }

  void StepARun(EngineId id, FakeEngine& engine, FakeEngine::Run& run) {
    const Attempt attempt{run.dispatch.job, run.dispatch.fence};
    const auto end = [&](How how) {
      engine.runs.erase(attempt.job);
      Feed(Ended{attempt, how});
    };
    if (!run.started) {
      if (run.recalled || run.interrupted) return end(How::kStopped);
      run.started = engine.Busy() < std::min(engine.grant.slots, kWorkers);
      if (run.started) Feed(Started{attempt});
      return;
    }
    if (!scheduler_->IsCurrent(attempt)) {
      if (Below(4) == 0) end(How::kSucceeded);  // Abandoned, and late: it must count for nothing.
      return;
    }
    StepItsCode(id, run, end);
  }

  void StepItsCode(EngineId id, FakeEngine::Run& run, const std::function<void(How)>& end) {
    const Attempt attempt{run.dispatch.job, run.dispatch.fence};
    StoredJob& job = jobs_.at(attempt.job);
    const Nature nature = job.condemned ? Nature::kSucceeds : job.nature;
    if (nature == Nature::kWaits) {
      if (!std::exchange(run.waiting, true)) return Feed(Awaiting{attempt});
      if (run.interrupted || outside_answers)
        end(run.interrupted ? How::kStopped : How::kSucceeded);
    } else if (nature == Nature::kHangs) {
      if (job.policy.wide && Below(4) == 0) Feed(Overdue{id, attempt.job, kBadItem});
    } else if (nature == Nature::kCrashes) {
      Die(id, EngineDied::Fault::kOwn);
    } else if (nature == Nature::kSucceeds) {
      end(run.interrupted && Below(2) == 0 ? How::kStopped : How::kSucceeded);
    } else if (job.policy.wide && !run.interrupted) {
      Feed(Failing{attempt});
    } else {
      ++job.failures_reported;
      end(job.policy.wide ? How::kFailed : How::kFailedRetryably);
    }
  }

  void Die(EngineId id, EngineDied::Fault fault) {
    EngineDied death{.engine = id, .fault = fault};
    for (const auto& [job, run] : engines_.at(id).runs) {
      // With no worker busy, a thread of any job may be at fault.
      if (run.waiting && jobs_.contains(job) && fault != EngineDied::Fault::kOwn)
        ++jobs_.at(job).outside_kills;
      if (!run.started || run.waiting) continue;
      const auto stored = jobs_.find(job);
      if (stored != jobs_.end() && fault != EngineDied::Fault::kOwn) ++stored->second.outside_kills;
      const bool bad = stored != jobs_.end() && stored->second.nature == Nature::kCrashes &&
                       !stored->second.condemned;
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
    const std::vector<Action> actions = scheduler_->Settle(now_);
    // As the coordinator does: the writes first.
    for (const Action& action : actions) {
      std::visit(absl::Overload{[this](const Persist& it) { Write(it); },
                                [this](const Finish& it) { Write(it); },
                                [this](const Setback& it) { Write(it); },
                                [this](const Condemn& it) { Write(it); }, [](const auto&) {}},
                 action);
    }
    for (const Action& action : actions) {
      std::visit(
          absl::Overload{
              [this](const StartEngine& it) {
                EXPECT_TRUE(
                    engines_.try_emplace(it.engine, FakeEngine{.habitat = {it.runtime}}).second);
              },
              [this](const Grant& it) { engines_.at(it.engine).grant = it; },
              [this](const KillEngine& it) { engines_.at(it.engine).killed = true; },
              [this](const Dispatch& it) { Perform(it); },
              [this](const Recall& it) { engines_.at(it.engine).runs.at(it.job).recalled = true; },
              [this](const Interrupt& it) {
                engines_.at(it.engine).runs.at(it.job).interrupted = true;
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

  void CheckLimits() {
    size_t shared = 0;
    size_t busy = 0;
    for (auto& [id, engine] : engines_) {
      const bool only_waits =
          !engine.runs.empty() && std::ranges::all_of(engine.runs, [this](const auto& it) {
            return it.second.waiting ||
                   !scheduler_->IsCurrent({it.first, it.second.dispatch.fence});
          });
      if (!engine.killed && !engine.exclusive && engine.jobs_ever > 0 && !only_waits &&
          !engine.had_child)
        ++shared;
      // Where a job was abandoned, its slot is not waited for.
      const auto is_current = [this](const auto& it) {
        return scheduler_->IsCurrent({it.first, it.second.dispatch.fence});
      };
      engine.written_off |= !std::ranges::all_of(engine.runs, is_current);
      if (!engine.written_off) busy += engine.Busy();
    }
    EXPECT_LE(shared, kMaxEngines + kWorkers);
    EXPECT_LE(busy, kWorkers);
  }

  void Write(const Persist& persist) {
    StoredJob& job = jobs_.at(persist.job);
    EXPECT_GE(persist.record.fence, job.record.fence);
    EXPECT_LE(persist.record.attempts, persist.record.fence);
    EXPECT_LE(persist.record.retries_spent, job.policy.retries);
    if (job.nature == Nature::kSucceeds && !job.policy.timeout && job.outside_kills < 3) {
      EXPECT_EQ(persist.record.retries_spent, 0) << "a bystander paid";
    }
    job.record = persist.record;
  }

  void Write(const Setback& setback) {
    EXPECT_EQ(setback.attempt, ++jobs_.at(setback.job).setbacks) << "an attempt is unexplained";
  }

  void Write(const Condemn& condemn) {
    StoredJob& job = jobs_.at(condemn.job);
    EXPECT_TRUE(job.policy.wide && job.policy.tolerant);
    if (job.outside_kills < 3) {
      EXPECT_EQ(condemn.verdict.item, kBadItem) << "an innocent item was condemned";
    }
    job.condemned = true;
  }

  void Write(const Finish& finish) {
    ASSERT_TRUE(jobs_.contains(finish.job)) << "a second outcome";
    StoredJob& job = ended_[finish.job] = jobs_.extract(finish.job).mapped();
    const Cause cause = finish.verdict.cause;
    job.record = finish.record;
    job.state = cause == Cause::kSucceeded ? Standing::State::kSucceeded : Standing::State::kFailed;
    if (cause != Cause::kSucceeded) Orphan(finish.job);
    consumers_.OnFinish(finish);
    ++outcomes[cause];
    EXPECT_EQ(cause == Cause::kCancelled, job.cancelling || job.orphaned || IsOrphaned(job));
    EXPECT_TRUE(cause != Cause::kSucceeded || job.nature == Nature::kSucceeds ||
                job.nature == Nature::kWaits || job.condemned);
    EXPECT_TRUE(cause != Cause::kTimedOut || job.policy.timeout);
    EXPECT_TRUE(cause != Cause::kCrashed || job.nature == Nature::kCrashes ||
                job.outside_kills >= 3);
    EXPECT_TRUE(cause != Cause::kFailed || job.nature == Nature::kRaises);
    if (cause == Cause::kFailed && !job.policy.wide && !job.policy.timeout &&
        job.outside_kills < 3) {
      EXPECT_EQ(job.failures_reported, job.policy.retries + 1);
    }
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
    const StoredJob& job = jobs_.at(dispatch.job);
    EXPECT_TRUE(job.record.fence == dispatch.fence ||
                (job.record.fence == 0 && dispatch.fence == 1))
        << "it would run unrecorded";
    EXPECT_FALSE(paused_.contains(job.policy.queue) || job.cancelling);
    EXPECT_FALSE(jobs_.contains(job.policy.source)) << "it would run before its source has ended";
    FakeEngine& engine = engines_.at(dispatch.engine);
    if (engine.jobs_ever == 0) engine.habitat.bundle = job.habitat.bundle;
    EXPECT_TRUE(engine.habitat == job.habitat) << "it would run with other code";
    engine.had_child |= job.policy.parent != 0;
    engine.exclusive |= job.policy.isolated || job.record.suspect;
    EXPECT_FALSE(engine.killed || (++engine.jobs_ever > 1 && engine.exclusive));
    EXPECT_TRUE(engine.runs.emplace(dispatch.job, FakeEngine::Run{dispatch}).second);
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
  EXPECT_GT(world.consumers().late_words(), 100) << "too tame a world";
  for (const Cause cause :
       {Cause::kSucceeded, Cause::kFailed, Cause::kCancelled, Cause::kTimedOut, Cause::kCrashed}) {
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
