// Which of the unclaimed items, or chunks, a map task takes next.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "server/engine/core/range_set.h"

namespace treadle::engine {

// How many items a chunk should have.
struct ChunkSize {
  uint64_t least = 1;
  uint64_t most = 1;
};

// Chunks shrink towards the end, so that the `tasks` finish together.
inline Range PickItems(const RangeSet& items, ChunkSize size, size_t tasks) {
  const uint64_t share = std::max(items.size() / (2 * tasks), size.least);
  return items.Front(std::max<uint64_t>(std::min(size.most, share), 1));
}

// One chunk, such that each map task gets long runs of consecutive ones. That is `next`, which is
// zero for a new task. If another has that, it starts on the later half of the largest range.
inline Range PickChunk(const RangeSet& chunks, uint64_t next) {
  if (chunks.Contains(next)) return {next, next + 1};
  const auto size_of = [](const auto& range) { return range.second - range.first; };
  const auto largest = *std::ranges::max_element(chunks.ranges(), {}, size_of);
  // The roundest number near it, since a MapReduce folds aligned ranges into fewer partial results.
  const uint64_t body = std::bit_floor(std::max<uint64_t>(size_of(largest) / 4, 1));
  const uint64_t middle = (largest.first + (size_of(largest) / 2) + (body / 2)) / body * body;
  return {middle, middle + 1};
}

}  // namespace treadle::engine
