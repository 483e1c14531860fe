#include "server/lane/sent.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <ranges>

namespace treadle::lane {
namespace {

TEST(Sent, EqualsAMapAndStaysSmallBehindATaskThatNeverEnds) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  Sent<int> sent;
  std::map<uint64_t, std::shared_ptr<int>> model;
  uint64_t last = 0;
  for (int step = 0; step < 50'000; ++step) {
    if (model.size() < 20 + random() % 20) {
      last += 1 + (random() % 50 == 0 ? 1 : 0);
      sent.Add(last, model[last] = std::make_shared<int>());
    }
    const uint64_t recent = last + 1 - (random() % std::min<uint64_t>(last, 60));
    const uint64_t number = step % 1000 == 999 ? model.begin()->first : recent;
    ASSERT_EQ(sent.Find(number), model.contains(number) ? model[number].get() : nullptr);
    sent.Remove(number);
    model.erase(number);
    if (model.size() > 30) {
      sent.Remove(std::next(model.begin())->first);
      model.erase(std::next(model.begin()));
    }
    ASSERT_TRUE(std::ranges::equal(sent.List(), std::views::values(model)));
    ASSERT_LE(sent.places(), 250);
  }
}

}  // namespace
}  // namespace treadle::lane
