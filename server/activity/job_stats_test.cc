#include "server/activity/job_stats.h"

#include <gtest/gtest.h>

namespace treadle::activity {
namespace {

TEST(JobStats, KeepsEachSecondsPercentilesAndGreatestDepth) {
  JobStats stats(0);
  for (int i = 100; i > 0; --i) {
    stats.Finished(i, i <= 3 ? v1::JOB_STATE_FAILED : v1::JOB_STATE_SUCCEEDED, i);
  }
  stats.SetDepth(200, {.queued = 9, .running = 1});
  stats.SetDepth(300, {.queued = 4, .running = 2});
  const std::vector<JobStats::Second> history = stats.History(2 * kSecond);
  ASSERT_EQ(history.size(), 2);
  EXPECT_EQ(history[0].finished, 100);
  EXPECT_EQ(history[0].failed, 3);
  EXPECT_EQ(history[0].latency, (std::array<double, 3>{50, 95, 99}));
  EXPECT_EQ(history[0].most.queued, 9);
  EXPECT_EQ(history[1].finished, 0);
  EXPECT_EQ(history[1].most.queued, 4);
}

TEST(JobStats, AFloodIsSampledEvenly) {
  JobStats stats(0);
  for (int i = 0; i < 100'000; ++i) stats.Finished(i, v1::JOB_STATE_SUCCEEDED, i);
  EXPECT_NEAR(stats.History(kSecond).at(0).latency[0], 50'000, 5'000);
}

TEST(JobStats, AfterAYearsQuietItHasTheLastSecondsWithoutAGap) {
  constexpr Nanos kYear = Nanos{365} * 24 * 3600 * kSecond;
  const std::vector<JobStats::Second> history = JobStats(0).History(kYear + 5);
  ASSERT_EQ(history.size(), JobStats::kSecondsKept);
  EXPECT_EQ(history.back().end, kYear);
  EXPECT_EQ(history.front().end, kYear - (599 * kSecond));
}

}  // namespace
}  // namespace treadle::activity
