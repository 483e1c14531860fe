// A run for each partition of the keys.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <string_view>
#include <vector>

#include "server/engine/mapreduce/packed.h"
#include "server/engine/mapreduce/run.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <random>

namespace treadle::engine {

// XXH3, since Abseil's and Python's hashes differ from one process to the next.
[[gnu::always_inline]] inline uint64_t HashKey(std::string_view key) {
  if (key.size() == kKeyUnit) return XXH3_64bits(key.data(), kKeyUnit);
  return XXH3_64bits(key.data(), key.size());
}

// So many low bits of a key's hash choose its partition. Each worker gets a few to merge.
inline constexpr int kLeastPartitionBits = 6;
inline int PartitionBitsFor(size_t workers) {
  return std::clamp<int>(std::bit_width((2 * workers) - 1), kLeastPartitionBits, 11);
}

// One table's part of the memory that all the engine's tables take.
class MemoryShare {
 public:
  MemoryShare() = default;
  MemoryShare(const MemoryShare&) = delete;
  MemoryShare& operator=(const MemoryShare&) = delete;
  ~MemoryShare() { Set(0); }

  // Returns the new total.
  uint64_t Set(uint64_t bytes) {
    static std::atomic<uint64_t> total = 0;
    return total += bytes - std::exchange(bytes_, bytes);
  }

 private:
  uint64_t bytes_ = 0;
};

enum class Side : uint8_t { kPlain, kGeneral };

// Plain keys are partitioned by HashKey(), general ones by GeneralKey::hash.
struct Runs {
  explicit Runs(int bits) : bits(bits), plain(partitions()), general(partitions()) {}

  size_t partitions() const { return size_t{1} << bits; }
  size_t PartitionOf(uint64_t hash) const { return hash & (partitions() - 1); }
  std::vector<Run>& Of(Side side) { return side == Side::kPlain ? plain : general; }

  // Adds the run's groups to the general side.
  void AddAsGeneral(Run& run);
  // Without what its Python objects take.
  size_t Bytes() const;
  struct ObjectCount {
    size_t all = 0;       // The values and the general keys.
    size_t unpacked = 0;  // The rest weigh nothing.
  };
  ObjectCount CountObjects() const;
  // The mean bytes of a few of them all. Zero if there are none.
  double SampleWeight(std::minstd_rand& random) const;
  // With those objects, each of this weight.
  uint64_t BytesWithObjects(double weight) const;
  bool HasValues() const;
  // It gives its memory back.
  void Clear();

  const int bits;
  std::vector<Run> plain;
  std::vector<Run> general;
  bool collects = false;  // Its values are kept apart, rather than folded.
  MemoryShare share;
};

}  // namespace treadle::engine
