#include "server/scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <map>
#include <vector>

namespace treadle::scheduler {
namespace {

using std::chrono::seconds;
using Cause = Outcome::Cause;
using Fault = EngineDied::Fault;
using How = Ended::How;

class SchedulerTest : public testing::Test {
 protected:
  // Feeds one event, or only the passing of time, and notes what follows.
  void Feed(Event event) {
    scheduler_.Handle(now_, std::move(event));
    Pass(seconds(0));
  }
  void Pass(Duration time) {
    now_ += time;
    last_ = scheduler_.Tick(now_);
    for (const Dispatch& dispatch : Last<Dispatch>()) dispatched_[dispatch.job] = dispatch;
    for (const Finish& finish : Last<Finish>()) finished_[finish.job] = finish;
    for (const StartEngine& start : Last<StartEngine>()) {
      scheduler_.Handle(now_, EngineReady{start.engine});
    }
  }

  template <typename T>
  std::vector<T> Last() const {
    std::vector<T> found;
    for (const Action& action : last_) {
      if (const T* it = std::get_if<T>(&action)) found.push_back(*it);
    }
    return found;
  }

  void Submit(JobId job, Policy policy = {}) { Feed(Admitted{job, std::move(policy)}); }
  void Start(JobId job, Policy policy = {}) {
    Submit(job, std::move(policy));
    Feed(Started{AttemptOf(job)});
  }
  Attempt AttemptOf(JobId job) { return {job, dispatched_.at(job).fence, EngineOf(job)}; }
  EngineId EngineOf(JobId job) { return dispatched_.at(job).engine; }
  void Crash(std::vector<EngineDied::Activity> activities, Fault fault = Fault::kOwn) {
    const EngineId engine = EngineOf(activities.front().job);
    Feed(EngineDied{engine, std::move(activities), fault, "boom"});
  }

  Scheduler scheduler_{{.workers = 2, .max_engines = 2}};
  Time now_;
  std::vector<Action> last_;
  std::map<JobId, Dispatch> dispatched_;
  std::map<JobId, Finish> finished_;
};

TEST_F(SchedulerTest, RecordsEveryAttemptButTheFirstAlongWithItsDispatch) {
  Submit(1);
  EXPECT_TRUE(Last<Persist>().empty());
  Feed(Ended{AttemptOf(1), How::kStopped});
  ASSERT_EQ(Last<Persist>().size(), 1);
  EXPECT_EQ(Last<Persist>()[0].record.fence, 2);
}

TEST_F(SchedulerTest, IgnoresTheOutcomeOfAnEarlierAttempt) {
  Start(1);
  const Attempt stale = AttemptOf(1);
  Crash({{1}});
  Feed(Ended{stale, How::kSucceeded});
  EXPECT_TRUE(finished_.empty());
}

TEST_F(SchedulerTest, AFullWindowHoldsBackOnlyItsEquals) {
  for (JobId job = 1; job <= 300; ++job) Submit(job);
  EXPECT_EQ(dispatched_.size(), 256);
  Submit(301, {.priority = 1});
  Submit(302, {.queue = "other"});
  Submit(303, {.has_items = true});
  Submit(304, {.priority = -1});
  EXPECT_EQ(dispatched_.size(), 259);
  Feed(Ended{AttemptOf(301), How::kSucceeded});
  Feed(Ended{AttemptOf(1), How::kSucceeded});
  Feed(Ended{AttemptOf(2), How::kSucceeded});
  EXPECT_TRUE(dispatched_.contains(258));
  EXPECT_FALSE(dispatched_.contains(259) || dispatched_.contains(304));
}

TEST_F(SchedulerTest, AJobThatAwaitsLeavesTheWindowOnce) {
  for (JobId job = 1; job <= 300; ++job) Submit(job);
  Feed(Started{AttemptOf(1)});
  Feed(Awaiting{AttemptOf(1)});
  EXPECT_EQ(dispatched_.size(), 257);
  Feed(Awaiting{AttemptOf(1)});
  Feed(Ended{AttemptOf(1), How::kSucceeded});
  EXPECT_EQ(dispatched_.size(), 257);
}

TEST_F(SchedulerTest, OnlySoManyJobsAwait) {
  for (JobId job = 1; job <= 20'300; ++job) {
    Submit(job);
    if (!dispatched_.contains(job)) continue;
    Feed(Started{AttemptOf(job)});
    Feed(Awaiting{AttemptOf(job)});
  }
  EXPECT_EQ(dispatched_.size(), 20'000 + 256);
}

TEST_F(SchedulerTest, OpenEndedJobsNeverWaitForEachOtherAndAreRecalledWhileTheyRun) {
  for (JobId job = 1; job <= 300; ++job) Start(job, {.has_items = true, .open_ended = true});
  Feed(QueuePaused{"", true});
  EXPECT_EQ(Last<Recall>().size(), 300);
}

TEST_F(SchedulerTest, AJobThatIsNotRestartableGetsAnotherEngineOnlyIfItHadNotStarted) {
  Start(1, {.restartable = false});
  Submit(2, {.restartable = false});
  Crash({{1}});
  EXPECT_EQ(finished_.at(1).outcome.cause, Cause::kCrashed);
  EXPECT_EQ(dispatched_.at(2).fence, 2);
}

TEST_F(SchedulerTest, QueuesTakeTurnsAtTheIsolatedEngines) {
  for (JobId job = 1; job <= 5; ++job) Submit(job, {.queue = "busy", .exclusive = true});
  Submit(6, {.queue = "quiet", .exclusive = true});
  Feed(Ended{AttemptOf(1), How::kSucceeded});
  EXPECT_EQ(Last<KillEngine>().at(0).engine, EngineOf(1));
  EXPECT_EQ(Last<Dispatch>().at(0).job, 6);
}

TEST_F(SchedulerTest, PausingRecallsWhatHasNotStarted) {
  Start(1);
  Submit(2);
  Feed(QueuePaused{"", true});
  ASSERT_EQ(Last<Recall>().size(), 1);
  Feed(Ended{AttemptOf(2), How::kStopped});
  EXPECT_TRUE(Last<Dispatch>().empty());
  Feed(QueuePaused{"", false});
  EXPECT_EQ(Last<Dispatch>().at(0).attempt, 1);
}

TEST_F(SchedulerTest, OnlyTheJobThatCrashesAloneFails) {
  Start(1);
  Start(2, {.retries = 1});
  Submit(3);
  Crash({{1}, {2}});
  EXPECT_EQ((std::set{EngineOf(1), EngineOf(2), EngineOf(3)}).size(), 3);
  Crash({{1}});
  Feed(Ended{AttemptOf(2), How::kSucceeded});
  EXPECT_EQ(finished_.at(1).outcome.cause, Cause::kCrashed);
  EXPECT_EQ(finished_.at(1).record.attempts, 2);
  EXPECT_EQ(finished_.at(2).record.retries_spent, 0);
}

TEST_F(SchedulerTest, AJobFailsOnlyAfterItsThirdKillFromOutside) {
  Start(1, {.exclusive = true});
  Crash({{1}}, Fault::kDoubtful);
  Crash({{1}}, Fault::kDoubtful);
  EXPECT_TRUE(finished_.empty());
  Crash({{1}}, Fault::kDoubtful);
  EXPECT_EQ(finished_.at(1).outcome.cause, Cause::kCrashed);
}

TEST_F(SchedulerTest, AnItemIsPoisonedOnlyWhenItCrashesByItself) {
  Start(1, {.has_items = true, .allows_failed_items = true});
  Crash({{1, 9}, {1, 4}});
  EXPECT_EQ(dispatched_.at(1).suspects, (std::vector<uint64_t>{4, 9}));
  Crash({{1, 9}});
  EXPECT_EQ(Last<PoisonItem>().at(0).outcome.item, 9);
  EXPECT_TRUE(dispatched_.at(1).suspects.empty());
  Crash({{1, 20}});
  EXPECT_TRUE(Last<PoisonItem>().empty());
  EXPECT_TRUE(finished_.empty());
}

TEST_F(SchedulerTest, AJobThatWillNotStopCostsItsEngine) {
  Start(1);
  Start(2);
  const EngineId engine = EngineOf(1);
  Pass(seconds(1));
  Feed(CancelRequested{1});
  EXPECT_EQ(Last<Interrupt>().size(), 1);
  EXPECT_EQ(scheduler_.NextDeadline(), now_ + seconds(2));
  Pass(seconds(2));
  EXPECT_EQ(finished_.at(1).outcome.cause, Cause::kCancelled);
  EXPECT_TRUE(Last<KillEngine>().empty());
  Submit(3);
  EXPECT_NE(EngineOf(3), engine);
  Pass(seconds(10));
  EXPECT_EQ(Last<KillEngine>().at(0).engine, engine);
  Feed(EngineDied{engine, {{1}, {2}}});
  EXPECT_FALSE(Last<Persist>().at(0).record.suspect);
  EXPECT_EQ(dispatched_.at(2).attempt, 2);
}

TEST_F(SchedulerTest, RetiredEnginesDoNotPileUp) {
  for (JobId job = 1; job <= 4; ++job) {
    Start(job);
    Feed(RetireRequested{EngineOf(job)});
  }
  Submit(5);
  EXPECT_FALSE(dispatched_.contains(5));
  Feed(Ended{AttemptOf(1), How::kSucceeded});
  EXPECT_TRUE(dispatched_.contains(5));
}

TEST_F(SchedulerTest, ANewBundleTakesTheSpareAndAnotherFollows) {
  Pass(seconds(0));
  const EngineId spare = Last<StartEngine>().at(0).engine;
  Feed(Admitted{.job = 1, .environment = {.bundle = "a"}});
  EXPECT_EQ(EngineOf(1), spare);
  Pass(scheduler_.NextDeadline() - now_);
  EXPECT_EQ(Last<StartEngine>().size(), 1);
}

TEST_F(SchedulerTest, AtTheCapAnIdleEngineMakesRoomAtOnceAndABusyOneInTime) {
  Feed(Admitted{.job = 1, .environment = {.bundle = "a"}});
  Feed(Admitted{.job = 2, .environment = {.bundle = "b"}});
  Feed(Ended{AttemptOf(2), How::kSucceeded});
  Feed(Admitted{.job = 3, .environment = {.bundle = "c"}});
  EXPECT_EQ(Last<KillEngine>().at(0).engine, EngineOf(2));

  Feed(Admitted{.job = 4, .environment = {.bundle = "d"}});
  EXPECT_FALSE(dispatched_.contains(4));
  Pass(seconds(2));
  EXPECT_EQ(Last<Recall>().at(0).job, 1);
  EXPECT_TRUE(dispatched_.contains(4));
  Pass(seconds(60));
  EXPECT_TRUE(Last<Recall>().empty()) << "one environment cost two their engines";
}

TEST_F(SchedulerTest, AnIdleEngineEndsAndTheSpareStays) {
  Start(1);
  Feed(Ended{AttemptOf(1), How::kSucceeded});
  Pass(seconds(599));
  EXPECT_TRUE(Last<KillEngine>().empty());
  Pass(seconds(1));
  EXPECT_EQ(Last<KillEngine>().at(0).engine, EngineOf(1));
  EXPECT_EQ(scheduler_.NextDeadline(), Time::max());
}

TEST_F(SchedulerTest, AJobForAnUnknownRuntimeFails) {
  Feed(Admitted{.job = 1, .environment = {.runtime = "gone"}});
  EXPECT_EQ(finished_.at(1).outcome.cause, Cause::kNoRuntime);
}

TEST_F(SchedulerTest, AnItemThatIsLateInAFrozenEngineGetsAnotherChanceAlone) {
  Start(1, {.has_items = true});
  Feed(Overdue{EngineOf(1), 1, 5, /*frozen=*/true});
  EXPECT_EQ(Last<Dispatch>().at(0).suspects, std::vector<uint64_t>{5});
  Feed(Started{AttemptOf(1)});
  Feed(Overdue{EngineOf(1), 1, 5, /*frozen=*/true});
  EXPECT_EQ(finished_.at(1).outcome.item, 5);
}

TEST_F(SchedulerTest, ATimeoutCountsFromTheStartAndSpendsARetry) {
  Submit(1, {.timeout = seconds(5), .retries = 1});
  Pass(seconds(60));
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(finished_.empty());
    Feed(Started{AttemptOf(1)});
    Pass(seconds(4));
    EXPECT_TRUE(Last<Interrupt>().empty());
    Pass(seconds(1));
    Feed(Ended{AttemptOf(1), How::kStopped});
    EXPECT_TRUE(Last<Dispatch>().empty()) << "there was no backoff";
    Pass(seconds(1));
  }
  EXPECT_EQ(finished_.at(1).outcome.cause, Cause::kTimedOut);
}

TEST_F(SchedulerTest, AnEngineThatCannotStartIsRetriedLaterAtNoCostToItsJobs) {
  scheduler_.Handle(now_, Admitted{1});
  scheduler_.Tick(now_);
  Feed(EngineDied{1});
  EXPECT_TRUE(Last<StartEngine>().empty());
  Pass(scheduler_.NextDeadline() - now_);
  EXPECT_EQ(Last<StartEngine>().size(), 1);
  EXPECT_EQ(dispatched_.at(1).attempt, 1);
}

}  // namespace
}  // namespace treadle::scheduler
