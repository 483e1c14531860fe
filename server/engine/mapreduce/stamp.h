// Places in the input's order, and the tree in which a `combine` joins the values from them.
//
// The leaves are the input's chunks. A node has up to four children, or 64 if the input is that
// short, and folds them from the left. The tree depends on the input's length alone, so whichever
// worker folds a node gets the same result. A worker takes consecutive chunks, and so holds one
// partial result for each level.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace treadle::engine {

// The chunk's number, and then how often a table has been emptied within that chunk.
using Stamp = uint64_t;
inline constexpr int kStampChunkShift = 40;

inline Stamp StampOfChunk(uint64_t chunk) { return chunk << kStampChunkShift; }
inline uint64_t ChunkOf(Stamp stamp) { return stamp >> kStampChunkShift; }

class FoldTree {
 public:
  // A few items are all children of the root, so that they round as they would in a loop.
  static FoldTree ForItems(uint64_t items) { return FoldTree(items <= 64 ? 6 : 2); }

  bool is_flat() const { return levels_[1] == levels_[6]; }

  // The level of the lowest node that has both, as the number of low bits in which its stamps
  // differ.
  int CommonLevel(Stamp a, Stamp b) const {
    return a == b ? 0 : levels_[std::bit_width(ChunkOf(a ^ b))];
  }

 private:
  // Each node has two to the power of `bits` children.
  explicit FoldTree(int bits) {
    for (int i = 0; i < std::ssize(levels_); ++i) {
      levels_[i] = std::min(kStampChunkShift + ((i + bits - 1) / bits * bits), 63);
    }
  }

  std::array<uint8_t, 32> levels_{};
};

// Consecutive stamps, all of whose pairs so far are in one table.
struct StampRange {
  bool Has(Stamp stamp) const { return stamp >= first && stamp <= last; }
  // Whether it has all that comes before `stamp` in that node.
  bool StartsNode(Stamp stamp, int level) const {
    return Has(stamp) && stamp >> level << level >= first;
  }

  Stamp first = 0;
  Stamp last = 0;
};

}  // namespace treadle::engine
