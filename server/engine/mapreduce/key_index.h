// Finds numbered entries by their keys. It keeps part of each hash, so it grows without them.
//
// It probes linearly, so that a lookup reads one cache line, which can be asked for ahead of time.
// Abseil's tables read two.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace treadle::engine {

class KeyIndex {
 public:
  static constexpr uint32_t kNoEntry = UINT32_MAX;

  void Prefetch(uint64_t hash) const { __builtin_prefetch(&slots_[Shorten(hash) & mask_]); }

  // The entry for which `matches` holds, or kNoEntry.
  template <typename Matches>
  uint32_t Find(uint64_t hash, const Matches& matches) const {
    return slots_[Probe(Shorten(hash), matches)].entry;
  }
  // An entry that is very likely the one for this hash, without a look at any key.
  uint32_t Guess(uint64_t hash) const {
    return Find(hash, [](uint32_t) { return true; });
  }

  // The entry for which `matches` holds; or else the one that `add` returns. It may be replaced.
  template <typename Matches, typename Add>
  uint32_t& FindOrAdd(uint64_t hash, const Matches& matches, const Add& add) {
    if (IsCrowded()) Resize(4 * slots_.size() / (slots_.size() < kSmall ? 1 : 2));
    Slot& slot = slots_[Probe(Shorten(hash), matches)];
    if (slot.entry == kNoEntry) {
      slot = {.hash = Shorten(hash), .entry = add()};
      ++size_;
    }
    return slot.entry;
  }

  void Reserve(size_t entries) { Resize(std::bit_ceil(2 * (size_ + entries + 1))); }
  size_t Bytes() const { return slots_.size() * sizeof(Slot); }

 private:
  struct Slot {
    uint32_t hash = 0;
    uint32_t entry = kNoEntry;
  };
  static constexpr size_t kSmall = 4096;

  // The half that did not choose the partition.
  static uint32_t Shorten(uint64_t hash) { return hash >> 32; }
  // While its memory hardly counts, it stays emptier, for fewer probes.
  bool IsCrowded() const {
    return 4 * (size_ + 1) > (slots_.size() < kSmall ? 2 : 3) * slots_.size();
  }

  template <typename Matches>
  size_t Probe(uint32_t hash, const Matches& matches) const {
    for (size_t at = hash & mask_;; at = (at + 1) & mask_) {
      const Slot slot = slots_[at];
      if (slot.entry == kNoEntry || (slot.hash == hash && matches(slot.entry))) return at;
    }
  }

  void Resize(size_t slots) {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(slots));
    mask_ = slots - 1;
    for (const Slot& slot : old) {
      if (slot.entry != kNoEntry) slots_[Probe(slot.hash, [](uint32_t) { return false; })] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(1);
  uint32_t mask_ = 0;
  uint32_t size_ = 0;
};

}  // namespace treadle::engine
