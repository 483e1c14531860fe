#include "server/activity/profile.h"

#include <gtest/gtest.h>

#include <vector>

namespace treadle::activity {
namespace {

using Kinds = std::vector<v1::Diagnosis::Kind>;
constexpr Subject kMap{.job = 1, .has_items = true, .workers = 2};

Span Running(Nanos from, Nanos to, uint64_t job = 1) {
  return {.start = from * kSecond,
          .end = to * kSecond,
          .cpu = (to - from) * kSecond,
          .job = job,
          .item_plus_one = 18,
          .phase = v1::PHASE_MAP};
}

Span Off(Nanos from, Nanos to, v1::Cause cause) {
  Span span = Running(from, to);
  span.cpu = 0;
  span.cause = cause;
  return span;
}

Kinds KindsOf(const std::vector<Span>& spans, const Subject& subject = kMap) {
  const v1::Profile profile = MakeProfile(subject, spans);
  Kinds kinds;
  for (const v1::Diagnosis& it : profile.diagnoses()) kinds.push_back(it.kind());
  return kinds;
}

TEST(Profile, ParallelismIsCpuTimeOverAllOfTheJobsTime) {
  const v1::Profile profile =
      MakeProfile(kMap, std::vector{Running(0, 3), Running(0, 3), Running(4, 6),
                                    Off(4, 6, v1::CAUSE_IO), Running(6, 9, /*job=*/2)});
  EXPECT_EQ(profile.seconds(), 6);
  EXPECT_DOUBLE_EQ(profile.parallelism(), 8.0 / 6);
  EXPECT_TRUE(profile.diagnoses().empty());
}

TEST(Profile, TimeOnNoWorkerIsPutDownToRetriesOnlyIfOneWasFree) {
  EXPECT_EQ(KindsOf({Running(0, 1), Running(5, 6)}, {.job = 1, .workers = 1}),
            Kinds{v1::Diagnosis::KIND_RETRIES});
  EXPECT_EQ(KindsOf({Running(0, 1), Running(1, 5, /*job=*/2), Running(5, 6)},
                    {.job = 1, .has_items = true, .workers = 1}),
            Kinds{v1::Diagnosis::KIND_SHARED_WORKERS});
}

TEST(Profile, IdleWorkersAreNotAlwaysAStragglersFault) {
  EXPECT_EQ(KindsOf({Running(0, 2), Running(0, 1)},
                    {.job = 1, .has_items = true, .workers = 2, .items = 3}),
            Kinds{v1::Diagnosis::KIND_TOO_FEW_ITEMS});
  EXPECT_EQ(KindsOf({Running(0, 1), Off(0, 1, v1::CAUSE_LOCK), Running(1, 2)}),
            Kinds{v1::Diagnosis::KIND_LOCK_CONTENTION});
  EXPECT_EQ(KindsOf({Running(0, 2), Running(0, 2)}, {.job = 1, .has_items = true, .workers = 8}),
            Kinds{v1::Diagnosis::KIND_STRAGGLER});
}

TEST(Profile, NamesEachCauseTheGravestFirst) {
  EXPECT_EQ(KindsOf({Running(0, 10), Off(0, 3, v1::CAUSE_COLLECTION), Off(3, 8, v1::CAUSE_LOCK),
                     Off(8, 10, v1::CAUSE_GIL)}),
            (Kinds{v1::Diagnosis::KIND_LOCK_CONTENTION, v1::Diagnosis::KIND_COLLECTION_PAUSES,
                   v1::Diagnosis::KIND_GIL}));
}

TEST(Profile, OverlappingBarsWithoutCpuTimeAreNotParallel) {
  Span half = Running(0, 2);
  half.cpu /= 2;
  EXPECT_EQ(MakeProfile(kMap, std::vector{half, half}).parallelism(), 1);
  EXPECT_EQ(KindsOf({half, half}), Kinds{v1::Diagnosis::KIND_TOO_FEW_CORES});
}

TEST(Profile, AStragglerNeedsAWideJobAndAFreeWorker) {
  const std::vector spans{Running(0, 4), Running(0, 1)};
  EXPECT_EQ(
      MakeProfile(kMap, spans).diagnoses(0).finding(),
      "Workers stood idle for 3.00 s (75%) of the job, on a straggling chunk around item 17.");
  EXPECT_EQ(KindsOf(spans, {.job = 1, .has_items = false, .workers = 2}), Kinds{});
  EXPECT_EQ(KindsOf({Running(0, 4)}, {.job = 1, .has_items = true, .workers = 1}), Kinds{});
  EXPECT_EQ(KindsOf({Running(0, 4), Running(0, 1), Running(1, 4, /*job=*/2)}),
            Kinds{v1::Diagnosis::KIND_SHARED_WORKERS});
}

}  // namespace
}  // namespace treadle::activity
