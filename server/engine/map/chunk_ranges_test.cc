#include "server/engine/map/chunk_ranges.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace treadle::engine {
namespace {

TEST(ChunkRanges, DealsEachChunkOnceWhoeverAsks) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  for (uint64_t chunks = 0; chunks < 300; ++chunks) {
    ChunkRanges ranges(chunks);
    std::vector<ChunkRanges::Range*> tasks(1 + (random() % 70));
    std::vector<int> taken(chunks);
    while (const auto chunk = ranges.Take(tasks[random() % tasks.size()])) ++taken.at(*chunk);
    EXPECT_EQ(taken, std::vector<int>(chunks, 1));
  }
}

TEST(ChunkRanges, GivesANewWalkerTheLaterHalf) {
  ChunkRanges ranges(1024);
  ChunkRanges::Range* first = nullptr;
  ChunkRanges::Range* second = nullptr;
  EXPECT_EQ(ranges.Take(first), 0);
  EXPECT_EQ(ranges.Take(second), 512);
  EXPECT_EQ(ranges.Take(first), 1);
  EXPECT_EQ(ranges.Take(second), 513);
}

}  // namespace
}  // namespace treadle::engine
