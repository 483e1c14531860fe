// Sets of items, or of other numbered units of work, that mostly come in long runs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>

namespace treadle::engine {

// The numbers from `first` up to, but without, `end`.
struct Range {
  uint64_t size() const { return end - first; }

  uint64_t first = 0;
  uint64_t end = 0;
};

class RangeSet {
 public:
  uint64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  // From each range's first number to its end. No two touch.
  const std::map<uint64_t, uint64_t>& ranges() const { return ranges_; }

  bool Contains(uint64_t number) const {
    const auto after = ranges_.upper_bound(number);
    return after != ranges_.begin() && number < std::prev(after)->second;
  }

  // At most `count` of its lowest numbers, all consecutive. It must not be empty.
  Range Front(uint64_t count) const {
    const auto [first, end] = *ranges_.begin();
    return {first, first + std::min(count, end - first)};
  }

  void Add(Range range) {
    if (range.first >= range.end) return;
    Remove(range);
    size_ += range.size();
    if (const auto next = ranges_.extract(range.end)) range.end = next.mapped();
    const auto after = ranges_.upper_bound(range.first);
    const bool joins = after != ranges_.begin() && std::prev(after)->second == range.first;
    (joins ? std::prev(after)->second : ranges_[range.first]) = range.end;
  }

  void Remove(Range range) {
    if (range.first >= range.end) return;
    auto it = ranges_.upper_bound(range.first);
    if (it != ranges_.begin() && std::prev(it)->second > range.first) --it;
    while (it != ranges_.end() && it->first < range.end) {
      const auto [first, end] = *it;
      size_ -= std::min(end, range.end) - std::max(first, range.first);
      it = ranges_.erase(it);
      if (first < range.first) ranges_.emplace_hint(it, first, range.first);
      if (end > range.end) ranges_.emplace_hint(it, range.end, end);
    }
  }

  void Remove(const RangeSet& other) {
    for (const auto& [first, end] : other.ranges_) Remove({first, end});
  }

 private:
  std::map<uint64_t, uint64_t> ranges_;
  uint64_t size_ = 0;
};

}  // namespace treadle::engine
