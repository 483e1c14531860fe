#include "server/scheduler/budget.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

namespace treadle::scheduler {
namespace {

using std::chrono::milliseconds;
using Slots = std::map<EngineId, size_t>;

class BudgetTest : public testing::Test {
 protected:
  void Add(EngineId engine, const Policy& policy) {
    if (!grants_.contains(engine)) {
      grants_[engine] = {};
      budget_.Open(engine);
      budget_.SetReady(engine);
    }
    budget_.AddJob(engine, policy);
  }
  void Report(EngineId engine, size_t busy, size_t ready) {
    budget_.On(
        {.engine = engine, .grant = grants_.at(engine).number, .busy = busy, .ready = ready});
  }
  Slots Tick(Duration later = {}) {
    std::vector<Action> actions;
    budget_.Tick(now_ += later, actions);
    for (const Action& action : actions)
      grants_[std::get<Grant>(action).engine] = std::get<Grant>(action);
    Slots slots;
    for (const auto& [engine, grant] : grants_) slots[engine] = grant.slots;
    return slots;
  }

  const Policy wide_{.has_items = true};
  Budget budget_{4, 1};
  Time now_;
  std::map<EngineId, Grant> grants_;
};

TEST_F(BudgetTest, TheOnlyEngineWithJobsHasEverySlotAndNeedNotReport) {
  Add(1, {});
  EXPECT_EQ(Tick(), (Slots{{1, 4}}));
  EXPECT_FALSE(grants_[1].shared);
  budget_.RemoveJob(1, {});
  Add(2, {});
  EXPECT_EQ(Tick(), (Slots{{1, 0}, {2, 4}}));
  EXPECT_EQ(budget_.NextDeadline(), Time::max());
}

TEST_F(BudgetTest, ASlotMovesOnlyOnceItsHolderHasLetGo) {
  Add(1, wide_);
  Tick();
  Add(2, wide_);
  EXPECT_EQ(Tick(), (Slots{{1, 2}, {2, 0}}));
  budget_.On({.engine = 1, .grant = grants_[1].number - 1, .busy = 0});
  EXPECT_EQ(Tick(), (Slots{{1, 2}, {2, 0}}));
  Report(1, 3, 1);
  EXPECT_EQ(Tick(), (Slots{{1, 2}, {2, 1}}));
  Report(1, 2, 2);
  EXPECT_EQ(Tick(), (Slots{{1, 2}, {2, 2}}));
}

TEST_F(BudgetTest, AStragglerLeavesItsSlotsToOthers) {
  Add(1, wide_);
  Add(2, wide_);
  Tick();
  Report(1, 1, 0);
  Tick();
  Report(1, 1, 0);
  EXPECT_EQ(Tick(), (Slots{{1, 1}, {2, 3}}));
}

TEST_F(BudgetTest, PriorityCountsJobByJob) {
  Add(1, {.priority = 9});
  Add(1, {.priority = 0, .has_items = true});
  Add(2, {.priority = 5, .has_items = true});
  EXPECT_EQ(Tick(), (Slots{{1, 1}, {2, 3}}));
}

TEST_F(BudgetTest, EnginesTakeTurnsAtTheOneSlotThatLongCallsLeave) {
  for (int call = 0; call < 3; ++call) Add(1, {});
  Tick();
  for (const EngineId engine : {2, 3, 4}) Add(engine, wide_);
  std::map<EngineId, int> turns;
  for (int step = 0; step < 300; ++step) {
    const Slots slots = Tick(milliseconds(25));
    ASSERT_LE(slots.at(2) + slots.at(3) + slots.at(4), 1);
    Report(1, 3, 0);
    for (const EngineId engine : {2, 3, 4}) {
      Report(engine, slots.at(engine), 4);
      turns[engine] += static_cast<int>(slots.at(engine));
    }
  }
  for (const EngineId engine : {2, 3, 4}) EXPECT_GT(turns[engine], 30);
}

}  // namespace
}  // namespace treadle::scheduler
