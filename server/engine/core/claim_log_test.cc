#include "server/engine/core/claim_log.h"

#include <gtest/gtest.h>

#include <fstream>
#include <memory>
#include <random>
#include <thread>

#include "server/posix/random.h"

namespace treadle::engine {
namespace {

using Status = ClaimLog::Status;

class ClaimLogTest : public testing::Test {
 protected:
  ~ClaimLogTest() override { std::filesystem::remove_all(path.parent_path()); }

  std::unique_ptr<ClaimLog> Join(uint64_t member, uint64_t units, std::vector<uint64_t> lost = {}) {
    auto log = std::make_unique<ClaimLog>(path, member, std::move(lost));
    const std::string note = log->Enter([&] {
      ClaimLog::Opening opening{.note = "by " + std::to_string(member), .is_last = true};
      opening.units.Add({0, units});
      return opening;
    });
    EXPECT_EQ(note, "by 1");
    return log;
  }

  static Range Claim(ClaimLog& log, uint64_t count) {
    return log.Claim([count](const RangeSet& left) { return left.Front(count); }).value_or(Range());
  }

  const std::filesystem::path path =
      std::filesystem::path(testing::TempDir()) / posix::RandomHex(8) / "claims";
};

TEST_F(ClaimLogTest, AStageIsCompleteOnceAllIsClaimedAndSettled) {
  const auto first = Join(1, 10);
  const auto second = Join(2, 999);
  EXPECT_EQ(Claim(*first, 100).size(), 10);
  EXPECT_EQ(second->Check(), Status::kWaiting);
  first->GiveBack({4, 10});
  first->Settle("of the first");
  EXPECT_EQ(second->Check(), Status::kHasWork);
  EXPECT_EQ(Claim(*second, 100).first, 4);
  EXPECT_FALSE(first->IsOver());
  second->Settle("of the second");
  EXPECT_TRUE(first->IsOver());
  EXPECT_EQ(first->TakeOutputs(), std::vector<std::string>{"of the second"});
}

TEST_F(ClaimLogTest, AMemberThatWasGivenUpCanClaimNoMore) {
  const auto lost = Join(1, 10);
  Claim(*lost, 3);
  Join(2, 10, {1})->TakeOverUnsettled();
  EXPECT_THROW(Claim(*lost, 3), std::runtime_error);
}

TEST_F(ClaimLogTest, WhatALostMemberHadSettledButNotStoredIsDoneAgain) {
  const auto lost = Join(1, 10);
  Claim(*lost, 10);
  lost->Settle("");
  const auto replacement = Join(2, 10, {1});
  EXPECT_FALSE(replacement->IsOver());
  RangeSet stored;
  RangeSet wanted;
  stored.Add({0, 6});
  wanted.Add({5, 7});
  EXPECT_EQ(replacement->TakeOverUnstored(stored, wanted).ranges(),
            (std::map<uint64_t, uint64_t>{{6, 7}}));
  EXPECT_EQ(Claim(*replacement, 10).first, 7);
}

TEST_F(ClaimLogTest, ARecordThatWasCutShortCountsForNothing) {
  const auto first = Join(1, 10);
  std::ofstream(path, std::ios::app) << "half a record";
  EXPECT_EQ(Claim(*first, 4).size(), 4);
  EXPECT_EQ(Claim(*Join(2, 10), 100).size(), 6);
}

TEST_F(ClaimLogTest, EachUnitIsStoredOnceWhileMembersAreLostAndReplaced) {
  constexpr uint64_t kUnits = 5000;
  Join(1, kUnits);
  std::mutex daemon;
  RangeSet stored;
  std::vector<uint64_t> lost;
  uint64_t last_member = 1;
  // Returns whether it has lasted to the end.
  const auto run_member = [&](std::minstd_rand& random) {
    std::unique_lock lock(daemon);
    const auto [member, known, finished] = std::tuple(++last_member, lost, stored);
    lock.unlock();
    const auto log = Join(member, kUnits, known);
    log->TakeOverUnstored(finished, {});
    while (log->Check() != Status::kComplete) {
      Range units = Claim(*log, 1 + (random() % 20));
      if (units.size() > 4)
        log->GiveBack({units.first + 4, std::exchange(units.end, units.first + 4)});
      if (random() % 3 == 0 || units.size() == 0) log->Settle("");
      lock.lock();
      if (units.size() > 0 && random() % 50 == 0) return lost.push_back(member), false;
      const uint64_t before = stored.size();
      stored.Add(units);
      EXPECT_EQ(stored.size(), before + units.size());
      lock.unlock();
      log->AwaitChange(std::chrono::milliseconds(units.size() == 0 ? 1000 : 0));
    }
    return true;
  };
  for (std::vector<std::jthread> places; places.size() < 4;) {
    places.emplace_back([&, seed = places.size() + 1] {
      for (std::minstd_rand random(seed); !run_member(random);) {
      }
    });
  }
  EXPECT_EQ(stored.size(), kUnits);
  EXPECT_GT(lost.size(), 5);
}

}  // namespace
}  // namespace treadle::engine
