#include "server/engine/mapreduce/run.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace treadle::engine {

const Run::GeneralKey& Run::GeneralKeyOf(const Group& group) const {
  size_t index = 0;
  std::memcpy(&index, group.key().data(), sizeof(index));
  return keys[index];
}

void Run::AddValue(Group& group, Value value) {
  if (values.size() == std::numeric_limits<uint32_t>::max()) throw std::bad_alloc();
  value.previous = group.last_value;
  values.push_back(std::move(value));
  group.last_value = values.size();
}

void Run::ListValues(const Group& group, std::vector<Value*>& listed) {
  const auto start = std::ssize(listed);
  for (uint32_t at = group.last_value; at != 0; at = listed.back()->previous) {
    listed.push_back(&values[at - 1]);
  }
  std::reverse(listed.begin() + start, listed.end());
}

Group& Run::CopyKey(const Run& from, const Group& group, const GeneralKey* key) {
  if (key == nullptr && !from.keys.empty()) key = &from.GeneralKeyOf(group);
  const size_t word = groups.size();
  const auto* words = reinterpret_cast<const uint64_t*>(&group);
  groups.insert(groups.end(), words, words + (key != nullptr ? sizeof(Group) / 8 : group.Words()));
  if (key != nullptr) groups.push_back(keys.size());
  if (key == nullptr) {
    return At(word) = {.key_size = group.key_size, .spelling_size = group.spelling_size};
  }
  keys.push_back(*key);
  return At(word) = {.key_size = sizeof(uint64_t)};
}

Group& Run::CopyBare(const Run& from, const Group& group, const GeneralKey* key) {
  Group& copy = CopyKey(from, group, key);
  copy.first = group.first;
  copy.number_bits = group.number_bits;
  copy.detail = group.detail;
  copy.kind = group.kind;
  copy.starts_with_nan = group.starts_with_nan;
  if (!from.sums.empty() && group.detail != 0) {
    sums.push_back(from.sums[group.detail - 1]);
    copy.detail = sums.size();
  }
  return copy;
}

void Run::Copy(Run& from, const Group& group, const GeneralKey* key) {
  Group& copy = CopyBare(from, group, key);
  if (group.last_value == 0) return;
  std::vector<Value*> listed;
  from.ListValues(group, listed);
  for (const Value* value : listed) AddValue(copy, *value);
}

size_t Run::Bytes() const {
  return (groups.capacity() * sizeof(uint64_t)) + (values.capacity() * sizeof(Value)) +
         (sums.capacity() * sizeof(Sum)) + (keys.capacity() * sizeof(GeneralKey));
}

}  // namespace treadle::engine
