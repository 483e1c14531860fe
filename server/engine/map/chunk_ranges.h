// Deals out a fixed number of chunks, so that each map task gets long runs of consecutive ones. One
// that has none left takes the later half of the largest range that another has not begun.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <deque>
#include <optional>

namespace treadle::engine {

// For one thread at a time.
class ChunkRanges {
 public:
  struct Range {
    uint64_t size() const { return end - next; }

    uint64_t next = 0;
    uint64_t end = 0;
  };

  explicit ChunkRanges(uint64_t chunks) : chunks_(chunks) {}

  // `own` is the map task's, and null before its first call. Returns nothing once all are taken.
  std::optional<uint64_t> Take(Range*& own) {
    if (own == nullptr) own = &ranges_.emplace_back(0, ranges_.empty() ? chunks_ : 0);
    if (own->size() == 0) {
      Range& largest = *std::ranges::max_element(ranges_, {}, &Range::size);
      if (largest.size() == 0) return std::nullopt;
      *own = {.next = Middle(largest), .end = largest.end};
      largest.end = own->next;
    }
    return own->next++;
  }

 private:
  // The roundest number near it, since a MapReduce folds aligned ranges into fewer partial results.
  static uint64_t Middle(const Range& range) {
    const uint64_t body = std::bit_floor(std::max<uint64_t>(range.size() / 4, 1));
    return (range.next + (range.size() / 2) + (body / 2)) / body * body;
  }

  const uint64_t chunks_;
  std::deque<Range> ranges_;
};

}  // namespace treadle::engine
