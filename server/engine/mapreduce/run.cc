#include "server/engine/mapreduce/run.h"

#include <algorithm>
#include <cstring>

#include "server/engine/mapreduce/packer.h"

namespace treadle::engine {
namespace {

uint32_t ToOffset(size_t size) {
  if (size >= UINT32_MAX) throw std::bad_alloc();
  return size;
}

// With many workers there are thousands of small runs, which should not each grow in many steps.
template <typename Array>
void MakeRoom(Array& array, size_t more) {
  const size_t wanted = array.size() + more;
  if (wanted > array.capacity() && wanted * sizeof(array[0]) < 4096) array.reserve(8 * wanted);
}

}  // namespace

uint32_t Run::AddGroup(std::string_view key, uint32_t spelling_size, Stamp first) {
  const Group group{.first = first,
                    .key_size = static_cast<uint32_t>(key.size()),
                    .spelling_size = spelling_size};
  const uint32_t word = ToOffset(groups.size());
  MakeRoom(groups, group.Words());
  groups.resize(word + group.Words());
  Group* placed = new (&groups[word]) Group(group);
  std::memcpy(static_cast<void*>(placed + 1), key.data(), key.size() + spelling_size);
  return word;
}

uint32_t Run::AddGroup(GeneralKey key, Stamp first) {
  const uint64_t index = keys.size();
  keys.push_back(std::move(key));
  return AddGroup({reinterpret_cast<const char*>(&index), sizeof(index)}, 0, first);
}

py::object Run::KeyOf(const Group& group) {
  return keys.empty() ? Unpack(group.spelling()) : GeneralKeyOf(group).first;
}

void Run::AddValue(Group& group, Value value) {
  value.previous = group.last_value;
  if (free_value == 0) {
    MakeRoom(values, 1);
    values.push_back(std::move(value));
    group.last_value = ToOffset(values.size());
    return;
  }
  group.last_value = std::exchange(free_value, values[free_value - 1].previous);
  values[group.last_value - 1] = std::move(value);
}

void Run::AddPacked(Group& group, std::string_view bytes, Stamp stamp) {
  AddValue(group, {.stamp = stamp, .detail = ToOffset(packed.size())});
  ++packed_count;
  MakeRoom(packed, 1 + bytes.size());
  packed.push_back(static_cast<char>(bytes.size()));
  packed.append(bytes);
}

py::object Run::PopValue(Group& group) {
  Value& value = values[group.last_value - 1];
  const uint32_t previous = std::exchange(value.previous, free_value);
  free_value = std::exchange(group.last_value, previous);
  return std::move(value.object);
}

void Run::ListValues(const Group& group, std::vector<Value*>& listed) {
  const auto start = std::ssize(listed);
  ForEachValue(group, [&](Value& value) { listed.push_back(&value); });
  std::reverse(listed.begin() + start, listed.end());
}

py::object Run::ObjectOf(const Value& value) const {
  return value.object ? value.object : Unpack(PackedOf(value).data());
}

Group& Run::CopyKey(Run& from, const Group& group, const GeneralKey* key) {
  if (key == nullptr && !from.keys.empty()) key = &from.GeneralKeyOf(group);
  return At(key != nullptr ? AddGroup(*key, group.first)
                           : AddGroup(group.key(), group.spelling_size, group.first));
}

Group& Run::CopyBare(Run& from, const Group& group, const GeneralKey* key) {
  Group& copy = CopyKey(from, group, key);
  copy.number_bits = group.number_bits;
  copy.detail = group.detail;
  copy.kind = group.kind;
  copy.starts_with_nan = group.starts_with_nan;
  if (group.sum != 0) {
    sums.push_back(from.sums[group.sum - 1]);
    copy.sum = sums.size();
  }
  return copy;
}

void Run::Copy(Run& from, const Group& group, const GeneralKey* key) {
  Group& copy = CopyBare(from, group, key);
  if (group.last_value == 0) return;
  std::vector<Value*> listed;
  from.ListValues(group, listed);
  for (const Value* value : listed) CopyValue(copy, from, *value);
}

void Run::CopyValue(Group& group, const Run& from, const Value& value) {
  value.object ? AddValue(group, value) : AddPacked(group, from.PackedOf(value), value.stamp);
}

size_t Run::Bytes() const {
  return (groups.capacity() * sizeof(uint64_t)) + (values.capacity() * sizeof(Value)) +
         (sums.capacity() * sizeof(Sum)) + (keys.capacity() * sizeof(GeneralKey)) +
         (packed.empty() ? 0 : packed.capacity());
}

void Run::Clear() {
  groups.clear();
  values.clear();
  sums.clear();
  keys.clear();
  packed.clear();
  free_value = packed_count = 0;
}

}  // namespace treadle::engine
