// Numbers the keys of some parts, and then lays each key's side by side.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "server/engine/mapreduce/key_index.h"
#include "server/engine/mapreduce/run.h"

namespace treadle::engine {

using Parts = std::span<Part>;

class Grouping {
 public:
  void Reserve(size_t keys, size_t parts);
  // `is_same` is given the first part of each key that has about that hash.
  template <typename IsSame>
  void Add(uint64_t hash, Part part, const IsSame& is_same) {
    const auto add = [&] {
      firsts_.push_back(part);
      return static_cast<uint32_t>(firsts_.size() - 1);
    };
    AddTo(index_.FindOrAdd(hash, [&](uint32_t it) { return is_same(firsts_[it]); }, add), part);
  }
  // The key's number, or KeyIndex::kNoEntry. It may be called during another thread's AddTo().
  template <typename IsSame>
  uint32_t Find(uint64_t hash, const IsSame& is_same) const {
    return index_.Find(hash, [&](uint32_t it) { return is_same(firsts_[it]); });
  }
  void AddTo(uint32_t key, Part part) { added_.emplace_back(key, part); }
  // Each key's, which are in `parts`.
  std::vector<Parts> Finish(std::vector<Part>& parts) const;

 private:
  KeyIndex index_;
  std::vector<Part> firsts_;
  std::vector<std::pair<uint32_t, Part>> added_;
};

}  // namespace treadle::engine
