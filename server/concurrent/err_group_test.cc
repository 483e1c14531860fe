#include "server/concurrent/err_group.h"

#include <gtest/gtest.h>

#include <atomic>

namespace treadle::concurrent {
namespace {

TEST(WaitGroup, WaitsForTheLastDone) {
  WaitGroup group;
  EXPECT_TRUE(group.Wait());
  group.Add(2);
  EXPECT_FALSE(group.Done());
  EXPECT_FALSE(group.Wait(Clock::now()));
  EXPECT_TRUE(group.Done());
  EXPECT_TRUE(group.Wait());
}

class ErrGroupTest : public testing::TestWithParam<int> {};

TEST_P(ErrGroupTest, TheFirstErrorCancelsTheRest) {
  const Context parent;
  ErrGroup group(parent);
  for (int i = 0; i < GetParam(); ++i) {
    group.Go([&] {
      group.context().Wait();
      return absl::CancelledError();
    });
  }
  group.Go([] { return absl::DataLossError("first"); });
  EXPECT_EQ(group.Wait(), absl::DataLossError("first"));
  EXPECT_EQ(group.context().Err(), absl::DataLossError("first"));
  EXPECT_FALSE(parent.Done());
}

TEST_P(ErrGroupTest, KeepsToItsLimit) {
  std::atomic<int> running = 0;
  std::atomic<int> finished = 0;
  ErrGroup group(Context(), GetParam());
  for (int i = 0; i < 200; ++i) {
    group.Go([&] {
      const bool within = ++running <= GetParam();
      ++finished;
      --running;
      return within ? absl::OkStatus() : absl::InternalError("past the limit");
    });
  }
  EXPECT_EQ(group.Wait(), absl::OkStatus());
  EXPECT_EQ(finished, 200);
}

TEST_P(ErrGroupTest, CountsTasksThatItDoesNotRun) {
  ErrGroup group(Context(), GetParam());
  for (int i = 0; i < GetParam(); ++i) EXPECT_TRUE(group.TryEnter());
  EXPECT_FALSE(group.TryEnter());
  for (int i = 1; i < GetParam(); ++i) EXPECT_FALSE(group.Leave(absl::OkStatus()));
  EXPECT_TRUE(group.Leave(absl::OkStatus()));
}

INSTANTIATE_TEST_SUITE_P(Workers, ErrGroupTest, testing::Values(1, 2, 8));

}  // namespace
}  // namespace treadle::concurrent
