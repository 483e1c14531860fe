#include "server/activity/timeline.h"

#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>

namespace treadle::activity {
namespace {

TEST(Timeline, AddsARowOnlyWhileAllAreTaken) {
  Timeline timeline(2, 100, 0);
  EXPECT_EQ(timeline.Take(1, 10), 1);
  EXPECT_EQ(timeline.Take(1, 10), 0);
  EXPECT_EQ(timeline.Take(0, 10), 2);
  timeline.Release(2);
  timeline.Release(0);
  EXPECT_EQ(timeline.Take(2, 20), 0);
  EXPECT_EQ(timeline.Open(30).size(), 2);
}

TEST(Timeline, JoinsSpansThatGoOnWithTheSameThing) {
  Timeline timeline(1, 100, 0);
  timeline.Take(0, 0);
  timeline.Add({.start = 0, .end = 5, .cpu = 1, .job = 1, .cause = v1::CAUSE_IO});
  timeline.Add({.start = 5, .end = 9, .cpu = 2, .job = 1, .cause = v1::CAUSE_IO});
  timeline.Add({.start = 9, .end = 10, .job = 2, .cause = v1::CAUSE_IO});
  ASSERT_EQ(timeline.ended().size(), 1);
  EXPECT_EQ(timeline.ended()[0].end, 9);
  EXPECT_EQ(timeline.ended()[0].cpu, 3);
}

TEST(Timeline, StaysBoundedAndGaplessAndKeepsItsTotals) {
  constexpr size_t kWorkers = 3;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable.
  Timeline timeline(kWorkers, 500, 0);
  std::map<uint32_t, Nanos> taken;  // Up to when each has spans.
  Nanos now = 0;
  for (int step = 0; step < 20'000; ++step) {
    now += 1 + static_cast<Nanos>(random() % 1000);
    const uint32_t worker = random() % kWorkers;
    if (!taken.contains(worker)) {
      taken[timeline.Take(worker, now)] = now;
      continue;
    }
    timeline.Add({.start = std::exchange(taken[worker], now),
                  .end = now,
                  .job = 1 + (random() % 2),
                  .worker = worker});
    if (random() % 3 == 0 && taken.erase(worker) > 0) timeline.Release(worker);
  }
  for (const auto& [worker, since] : taken)
    timeline.Add({.start = since, .end = now, .job = 1, .worker = worker});

  EXPECT_EQ(timeline.ended().size(), 500);
  std::vector<Span> spans(timeline.ended().begin(), timeline.ended().end());
  std::ranges::copy(timeline.Open(now), std::back_inserter(spans));
  std::map<uint32_t, Nanos> ends;
  for (const Span& span : spans) {
    const auto [end, first] = ends.try_emplace(span.worker, span.start);
    EXPECT_TRUE(!first || span.start <= timeline.complete_from());
    EXPECT_EQ(std::exchange(end->second, span.end), span.start);
  }
  EXPECT_EQ(ends, (std::map<uint32_t, Nanos>{{0, now}, {1, now}, {2, now}}));
  const auto totals = timeline.TotalsAt(now).by_state;
  EXPECT_EQ(std::reduce(totals.begin(), totals.end()), kWorkers * now);
}

}  // namespace
}  // namespace treadle::activity
