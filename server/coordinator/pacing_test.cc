#include "server/coordinator/pacing.h"

#include <gtest/gtest.h>

namespace treadle::coordinator {
namespace {

using std::chrono::microseconds;

constexpr Pacing::Time kStart{std::chrono::hours(1)};

TEST(PacingTest, OnlyAProducerInALoopWaits) {
  Pacing pacing;
  EXPECT_FALSE(pacing.OnSubmission(0, kStart));
  pacing.OnAnswered(kStart, kStart);
  EXPECT_LE(pacing.OutcomeDue(kStart), kStart);

  const Pacing::Time next = kStart + microseconds(100);
  EXPECT_TRUE(pacing.OnSubmission(0, next));
  pacing.OnAnswered(next, next);
  EXPECT_GT(pacing.OutcomeDue(next), next);
  EXPECT_FALSE(pacing.OnSubmission(0, next + microseconds(2000)));
}

TEST(PacingTest, ABatchAnotherPriorityOrAWatcherDoesNotWait) {
  Pacing pacing;
  pacing.OnAnswered(kStart, kStart);
  EXPECT_FALSE(pacing.OnSubmission(std::nullopt, kStart));
  EXPECT_FALSE(pacing.OnSubmission(5, kStart));
  EXPECT_TRUE(pacing.OnSubmission(5, kStart));
  pacing.OnWatch();
  EXPECT_FALSE(pacing.OnSubmission(5, kStart));
}

TEST(PacingTest, AFloodNeedsManyOutcomesAndALongBacklog) {
  Pacing pacing;
  pacing.OnCommit(/*outcomes=*/1, /*unfinished_jobs=*/10'000, kStart);
  pacing.OnCommit(/*outcomes=*/100, /*unfinished_jobs=*/10, kStart);
  EXPECT_FALSE(pacing.IsInFlood(kStart));
  pacing.OnCommit(/*outcomes=*/100, /*unfinished_jobs=*/10'000, kStart);
  EXPECT_TRUE(pacing.IsInFlood(kStart));
  EXPECT_FALSE(pacing.IsInFlood(pacing.OutcomeDue(kStart)));
}

}  // namespace
}  // namespace treadle::coordinator
