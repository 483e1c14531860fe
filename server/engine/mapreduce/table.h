// One walker's combine table: a run for each partition, and the indexes that find keys in them.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "server/engine/mapreduce/run.h"
#include "server/engine/mapreduce/short_sums.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace treadle::engine {

// XXH3, since Abseil's and Python's hashes differ from one process to the next.
inline uint64_t HashKey(std::string_view key) { return XXH3_64bits(key.data(), key.size()); }
inline size_t PartitionOf(uint64_t hash) { return hash % kPartitions; }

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

// Plain keys are partitioned by HashKey(), general ones by Python's hash.
struct Runs {
  std::array<Run, kPartitions>& Of(Side side) { return side == Side::kPlain ? plain : general; }

  std::array<Run, kPartitions> plain;
  std::array<Run, kPartitions> general;
  bool collects = false;  // Its values are kept apart, rather than folded.
  MemoryShare share;
};

// Finds numbered entries by their keys. It keeps part of each hash, so it grows without them.
class KeyIndex {
 public:
  // The entry for which `matches` holds; or else the one that `add` returns.
  template <typename Matches, typename Add>
  uint32_t FindOrAdd(uint64_t hash, const Matches& matches, const Add& add) {
    const Probe<Matches> probe{.hash = Shorten(hash), .matches = matches};
    return slots_
        .lazy_emplace(probe, [&](const auto& construct) { construct(Slot{probe.hash, add()}); })
        ->entry;
  }
  // An entry that is very likely the one for this hash, without a look at any key.
  std::optional<uint32_t> Guess(uint64_t hash) const {
    const auto any = [](uint32_t) { return true; };
    const auto found = slots_.find(Probe<decltype(any)>{.hash = Shorten(hash), .matches = any});
    return found == slots_.end() ? std::nullopt : std::optional(found->entry);
  }
  void Prefetch(uint64_t hash) const { slots_.prefetch(Slot{.hash = Shorten(hash)}); }
  void Reserve(size_t entries) { slots_.reserve(entries); }
  size_t Bytes() const { return slots_.capacity() * (sizeof(Slot) + 1); }

 private:
  struct Slot {
    uint32_t hash = 0;
    uint32_t entry = 0;
  };
  template <typename Matches>
  struct Probe {
    uint32_t hash;
    const Matches& matches;
  };
  struct Hash {
    using is_transparent = void;
    size_t operator()(const auto& it) const { return (uint64_t{it.hash} << 32) | it.hash; }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(const Slot& a, const Slot& b) const {
      return a.entry == b.entry && a.hash == b.hash;
    }
    template <typename Matches>
    bool operator()(const Slot& slot, const Probe<Matches>& probe) const {
      return slot.hash == probe.hash && probe.matches(slot.entry);
    }
  };

  // The half that did not choose the partition.
  static uint32_t Shorten(uint64_t hash) { return hash >> 32; }

  absl::flat_hash_set<Slot, Hash, Equal> slots_;
};

class Table {
 public:
  struct Place {
    Run& run;
    Group& group;  // Good until the next Find.
  };

  explicit Table(std::shared_ptr<Runs> runs) : runs_(std::move(runs)) {}

  // Their sums are whole only after Settle().
  Runs& runs() { return *runs_; }
  void Settle();
  // Without what its Python objects take.
  size_t Bytes() const;
  bool HasValues() const;
  void Clear();

  // Finding a plain key takes three steps, each of which brings into the cache what the next one
  // reads. Take a batch of keys through each step in turn, and none has to wait for memory.
  void Prefetch(uint64_t hash) const { plain_[PartitionOf(hash)].Prefetch(hash); }
  std::optional<uint32_t> Guess(uint64_t hash) {
    const std::optional<uint32_t> word = plain_[PartitionOf(hash)].Guess(hash);
    if (word) {
      const Group& group = runs_->plain[PartitionOf(hash)].At(*word);
      __builtin_prefetch(&group.number_bits);
      __builtin_prefetch(&group + 1);
    }
    return word;
  }
  // `spelling_size` bytes follow `key`. A key that is new gets a group that starts at `stamp`.
  Place FindPlain(uint64_t hash, std::optional<uint32_t> guess, std::string_view key,
                  uint32_t spelling_size, Stamp stamp) {
    Run& run = runs_->plain[PartitionOf(hash)];
    const auto matches = [&](uint32_t word) { return run.At(word).key() == key; };
    if (!guess || !matches(*guess)) {
      guess = plain_[PartitionOf(hash)].FindOrAdd(
          hash, matches, [&] { return AddGroup(run, key, spelling_size, stamp); });
    }
    return {.run = run, .group = run.At(*guess)};
  }
  // `hash` is Python's, of `key.lookup`.
  Place FindGeneral(uint64_t hash, const Run::GeneralKey& key, Stamp stamp);

  // For sums. A key takes the short way once it has been admitted, with an integer in its group.
  ShortSums& short_sums() { return short_sums_; }
  void Admit(const ShortKey& key, const Place& place) {
    short_sums_.Admit(key, &place.run - runs_->plain.data(),
                      reinterpret_cast<uint64_t*>(&place.group) - place.run.groups.data());
  }

 private:
  static uint32_t AddGroup(Run& run, std::string_view key, uint32_t spelling_size, Stamp stamp);

  const std::shared_ptr<Runs> runs_;
  std::array<KeyIndex, kPartitions> plain_;
  ShortSums short_sums_;
  py::dict general_;  // From lookup keys to words in their runs.
};

}  // namespace treadle::engine
