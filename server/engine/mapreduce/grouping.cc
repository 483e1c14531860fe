#include "server/engine/mapreduce/grouping.h"

namespace treadle::engine {

void Grouping::Reserve(size_t keys, size_t parts) {
  index_.Reserve(keys);
  firsts_.reserve(keys);
  added_.reserve(parts);
}

std::vector<Parts> Grouping::Finish(std::vector<Part>& parts) const {
  std::vector<uint32_t> next(firsts_.size());  // At first, how many each has.
  for (const auto& [key, part] : added_) ++next[key];
  parts.resize(added_.size());
  std::vector<Parts> keys;
  keys.reserve(next.size());
  uint32_t start = 0;
  for (uint32_t& each : next) {
    keys.emplace_back(&parts[start], each);
    each = std::exchange(start, start + each);
  }
  for (const auto& [key, part] : added_) parts[next[key]++] = part;
  return keys;
}

}  // namespace treadle::engine
