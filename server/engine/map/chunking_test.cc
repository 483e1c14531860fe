#include "server/engine/map/chunking.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace treadle::engine {
namespace {

// `next` is the task's.
uint64_t Take(RangeSet& chunks, uint64_t& next) {
  const Range picked = PickChunk(chunks, next);
  chunks.Remove(picked);
  next = picked.end;
  return picked.first;
}

TEST(Chunking, DealsEachChunkOnceWhoeverAsks) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  for (uint64_t count = 0; count < 300; ++count) {
    RangeSet chunks;
    chunks.Add({0, count});
    std::vector<uint64_t> tasks(1 + (random() % 70));
    std::vector<int> taken(count);
    for (uint64_t i = 0; i < count; ++i) ++taken.at(Take(chunks, tasks[random() % tasks.size()]));
    EXPECT_EQ(taken, std::vector<int>(count, 1));
  }
}

TEST(Chunking, ShrinksChunksTowardsTheEndButNotBelowTheLeast) {
  RangeSet items;
  items.Add({0, 1000});
  std::vector<uint64_t> sizes;
  while (!items.empty()) {
    const Range picked = PickItems(items, {.least = 130, .most = 200}, /*tasks=*/2);
    items.Remove(picked);
    sizes.push_back(picked.size());
  }
  EXPECT_EQ(sizes, (std::vector<uint64_t>{200, 200, 150, 130, 130, 130, 60}));
}

TEST(Chunking, GivesANewTaskTheLaterHalf) {
  RangeSet chunks;
  chunks.Add({0, 1024});
  uint64_t first = 0;
  uint64_t second = 0;
  EXPECT_EQ(Take(chunks, first), 0);
  EXPECT_EQ(Take(chunks, second), 512);
  EXPECT_EQ(Take(chunks, first), 1);
  EXPECT_EQ(Take(chunks, second), 513);
}

}  // namespace
}  // namespace treadle::engine
