#include "server/activity/tracker.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace treadle::activity {
namespace {

constexpr Nanos kMs = kMillisecond;
constexpr v1::Cause kAwake = v1::CAUSE_UNSPECIFIED;
using Pieces = std::vector<std::pair<Nanos, v1::Cause>>;

class TrackerTest : public testing::Test {
 protected:
  TrackerTest() { tracker_.OnMark({.job = 7, .phase = v1::PHASE_MAP}, false, spans_); }

  void See(Nanos time, Nanos cpu, v1::Cause cause = kAwake) {
    tracker_.OnSample({.time = time, .cpu = cpu, .asleep = cause}, spans_);
  }
  Pieces Rest(Nanos time, Nanos cpu, bool napped, bool gil_on = false) {
    tracker_.OnMark({.time = time, .cpu = cpu, .napped = static_cast<uint8_t>(napped)}, gil_on,
                    spans_);
    Pieces pieces;
    for (const Span& span : spans_) pieces.emplace_back(span.length(), span.cause);
    return pieces;
  }

  Tracker tracker_;
  std::vector<Span> spans_;
};

TEST_F(TrackerTest, TheCpuClockPlacesAChangeBetweenTwoSamples) {
  See(4 * kMs, 1 * kMs, v1::CAUSE_IO);
  EXPECT_EQ(
      Rest(8 * kMs, 3 * kMs, true),
      (Pieces{{kMs, kAwake}, {3 * kMs, v1::CAUSE_IO}, {2 * kMs, v1::CAUSE_IO}, {2 * kMs, kAwake}}));
}

TEST_F(TrackerTest, AThreadWithoutACoreIsRunningWithLessCpu) {
  See(4 * kMs, 1 * kMs);
  EXPECT_EQ(Rest(8 * kMs, 2 * kMs, false), (Pieces{{8 * kMs, kAwake}}));
  EXPECT_EQ(spans_[0].cpu, 2 * kMs);
}

TEST_F(TrackerTest, TimeWithoutACoreIsNotBlamedOnALaterWait) {
  See(100 * kMs, 50 * kMs);
  See(104 * kMs, 50 * kMs, v1::CAUSE_LOCK);
  EXPECT_EQ(Rest(104 * kMs, 50 * kMs, true),
            (Pieces{{100 * kMs, kAwake}, {4 * kMs, v1::CAUSE_LOCK}}));
}

TEST_F(TrackerTest, TimeWithoutACoreIsNotBlamedOnAnEarlierWait) {
  See(4 * kMs, 0, v1::CAUSE_IO);
  See(8 * kMs, 4 * kMs);
  See(304 * kMs, 100 * kMs);  // It settles the long run.
  See(324 * kMs, 104 * kMs);
  EXPECT_EQ(Rest(344 * kMs, 108 * kMs, true).back(), (std::pair{40 * kMs, kAwake}));
}

TEST_F(TrackerTest, ANapBetweenSamplesIsAWaitForTheGilIfThatIsOn) {
  EXPECT_EQ(Rest(3 * kMs, kMs, true, /*gil_on=*/true),
            (Pieces{{kMs, v1::CAUSE_GIL}, {kMs, kAwake}, {kMs, v1::CAUSE_GIL}}));
}

constexpr Nanos kLength = 20 * kSecond;

// A thread takes turns at running and sleeping, and its clock lags while it runs, as the kernel's.
// Returns the CPU time that it used.
Nanos TrackModelThread(Nanos run, Nanos nap, std::mt19937& random, std::vector<Span>& spans) {
  constexpr Nanos kStep = 10'000;
  Tracker tracker;
  tracker.OnMark({.job = 1}, false, spans);
  Nanos cpu = 0;
  Nanos shown = 0;
  Nanos change = 0;
  Nanos look = 0;
  bool asleep = true;
  for (Nanos now = 0; now < kLength; now += kStep) {
    if (now >= change) {
      asleep = !asleep;
      change = now + static_cast<Nanos>(random() % (2 * (asleep ? nap : run)));
    }
    if (asleep || now % (4 * kMs) == 0) shown = cpu;
    if (now >= look) {
      tracker.OnSample({now, shown, asleep ? v1::CAUSE_IO : kAwake}, spans);
      look = now + (2 * kMs) + static_cast<Nanos>(random() % (4 * kMs));
    }
    cpu += asleep ? 0 : kStep;
  }
  tracker.OnMark({.time = kLength, .cpu = cpu}, false, spans);
  return cpu;
}

TEST(Tracker, MeasuresTheSharesOfAModelThread) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable.
  for (const Nanos run : {kMs / 10, 2 * kMs, 5 * kMs, 60 * kMs}) {
    for (const Nanos nap : {kMs / 10, 5 * kMs, 60 * kMs}) {
      std::vector<Span> spans;
      const Nanos cpu = TrackModelThread(run, nap, random, spans);
      Nanos end = 0;
      Nanos running = 0;
      Nanos counted = 0;
      for (const Span& span : spans) {
        ASSERT_EQ(std::exchange(end, span.end), span.start);
        ASSERT_TRUE(span.length() > 0 && span.cpu >= 0 && span.cpu <= span.length());
        running += span.cause == kAwake ? span.length() : 0;
        counted += span.cpu;
      }
      EXPECT_EQ(end, kLength);
      EXPECT_NEAR(ToSeconds(counted), ToSeconds(cpu), 0.01) << run << " " << nap;
      // Waits far shorter than the interval are partly hidden by the samples that miss them.
      const double error = run < kMs && nap < kMs ? 0.17 : 0.05;
      EXPECT_NEAR(ToSeconds(running), ToSeconds(cpu), error * ToSeconds(kLength))
          << run << " " << nap;
    }
  }
}

TEST(Tracker, MakesSoundSpansOfRubbish) {
  std::mt19937_64 random(2);  // NOLINT(bugprone-random-generator-seed): repeatable.
  Tracker tracker;
  std::vector<Span> spans;
  for (int i = 0; i < 100'000; ++i) {
    const auto time = static_cast<Nanos>(random() % ((i + 1) * kMs));
    const auto cpu = static_cast<Nanos>(random());
    const auto byte = static_cast<uint8_t>(random());
    if (i % 2 == 0) tracker.OnMark({time, cpu, random() % 3, byte, byte, byte}, false, spans);
    if (i % 2 != 0) tracker.OnSample({time, cpu, static_cast<v1::Cause>(byte % 3)}, spans);
  }
  Nanos end = 0;
  ASSERT_GT(spans.size(), 100);
  for (const Span& span : spans) {
    ASSERT_LE(std::exchange(end, span.end), span.start);
    ASSERT_TRUE(span.length() > 0 && span.cpu >= 0 && span.cpu <= span.length());
    ASSERT_TRUE(v1::Phase_IsValid(span.phase) && span.phase != v1::PHASE_UNSPECIFIED);
  }
}

}  // namespace
}  // namespace treadle::activity
