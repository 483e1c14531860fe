#include "server/engine/core/range_set.h"

#include <gtest/gtest.h>

#include <bitset>
#include <random>

namespace treadle::engine {
namespace {

TEST(RangeSet, BehavesAsASetOfNumbersInAsFewRangesAsCanBe) {
  constexpr size_t kNumbers = 64;
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  RangeSet set;
  std::bitset<kNumbers> model;
  for (int step = 0; step < 20'000; ++step) {
    const uint64_t first = random() % kNumbers;
    const Range range{first, std::min(first + (random() % 12), kNumbers)};
    const bool adds = random() % 2 == 0;
    adds ? set.Add(range) : set.Remove(range);
    for (uint64_t number = range.first; number < range.end; ++number) model[number] = adds;

    ASSERT_EQ(set.size(), model.count());
    ASSERT_EQ(set.ranges().size(), (model & ~(model << 1)).count());
    for (uint64_t number = 0; number < kNumbers; ++number) {
      ASSERT_EQ(set.Contains(number), model[number]);
    }
  }
}

}  // namespace
}  // namespace treadle::engine
