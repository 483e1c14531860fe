// What one map task has gathered for one partition: the map phase's product, and all that the merge
// reads. Its parts refer to each other by offset, so it can be written out as it is, with its
// Python objects pickled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/engine/mapreduce/exact_sum.h"
#include "server/engine/mapreduce/general_key.h"
#include "server/engine/mapreduce/stamp.h"

namespace treadle::engine {

inline const PythonModule kSpilled("treadle_engine.mapreduce.spilled");

struct Number {
  enum class Kind : uint8_t { kNone, kBool, kInteger, kFloat, kDecimal };

  Kind kind = Kind::kNone;
  int8_t places = 0;  // Of a Decimal, whose `integer` is in the units of decimals.h.
  union {
    int64_t integer = 0;
    double real;
  };
};

// One key's share of a run. Its bytes follow it; for a general key, an index into Run::keys.
struct Group {
  std::string_view key() const { return {reinterpret_cast<const char*>(this + 1), key_size}; }
  // The key as it was first written.
  const char* spelling() const { return key().data() + (spelling_size == 0 ? 0 : key_size); }
  size_t Words() const { return (sizeof(Group) + key_size + spelling_size) / sizeof(uint64_t); }

  Stamp first = 0;
  // The native fold so far, which is a Number of this `kind`.
  int64_t number_bits = 0;
  // For a sum of floats, the double that its rounding has lost. For min and max, the number's
  // stamp.
  uint64_t detail = 0;
  uint32_t key_size = 0;
  uint32_t spelling_size = 0;
  uint32_t last_value = 0;  // One more than an index into Run::values, or zero.
  uint32_t sum : 28 = 0;    // The same for Run::sums.
  Number::Kind kind : 3 = Number::Kind::kNone;
  bool starts_with_nan : 1 = false;
};

struct Run {
  // A value that is not folded natively; under `combine`, a partial result.
  struct Value {
    // If not zero, `object` is the place in a RunFile of so many values with this stamp.
    uint32_t stored() const { return object ? detail : 0; }

    py::object object;  // Null if the value is packed.
    Stamp stamp = 0;
    uint32_t previous = 0;  // Of the same group, counted like Group::last_value.
    uint32_t detail = 0;    // Without an object, its place in Run::packed.
  };
  // What of a sum does not fit its group.
  struct Sum {
    __int128 carry = 0;
    __int128 decimals = 0;
    int64_t places = -1;  // The most that any of the decimals has, if there are some.
    ExactSum floats;
  };

  Group& At(size_t word) { return *reinterpret_cast<Group*>(&groups[word]); }
  template <typename Visit>
  void ForEachGroup(const Visit& visit) {
    for (size_t word = 0; word < groups.size(); word += At(word).Words()) visit(At(word));
  }
  // Both return its word. `spelling_size` bytes follow `key`.
  uint32_t AddGroup(std::string_view key, uint32_t spelling_size, Stamp first);
  uint32_t AddGroup(GeneralKey key, Stamp first);
  uint32_t WordOf(const Group& group) const {
    return reinterpret_cast<const uint64_t*>(&group) - groups.data();
  }
  GeneralKey& GeneralKeyOf(const Group& group) {
    return keys[*reinterpret_cast<const uint64_t*>(&group + 1)];
  }
  // The key as it first came.
  py::object KeyOf(const Group& group);

  void AddValue(Group& group, Value value);
  void AddPacked(Group& group, std::string_view bytes, Stamp stamp);
  bool EndsWithObject(const Group& group) const {
    return group.last_value != 0 && values[group.last_value - 1].object;
  }
  // Takes the group's last value off it.
  py::object PopValue(Group& group);
  // From the last that was added to the first.
  template <typename Visit>
  void ForEachValue(const Group& group, const Visit& visit) {
    for (uint32_t at = group.last_value; at != 0; at = values[at - 1].previous)
      visit(values[at - 1]);
  }
  // Appends the group's to `listed`, in the order in which they were added.
  void ListValues(const Group& group, std::vector<Value*>& listed);
  std::string_view PackedOf(const Value& value) const {
    return {&packed[value.detail + 1], static_cast<uint8_t>(packed[value.detail])};
  }
  py::object ObjectOf(const Value& value) const;

  // These add a group of another run: empty; without its values; and whole. `key` replaces its own.
  Group& CopyKey(Run& from, const Group& group, const GeneralKey* key);
  Group& CopyBare(Run& from, const Group& group, const GeneralKey* key = nullptr);
  void Copy(Run& from, const Group& group, const GeneralKey* key = nullptr);
  void CopyValue(Group& group, const Run& from, const Value& value);

  // Without what its Python objects take.
  size_t Bytes() const;
  // It keeps its memory.
  void Clear();

  std::vector<uint64_t> groups;
  std::vector<Value> values;
  std::vector<Sum> sums;
  std::vector<GeneralKey> keys;
  std::string packed;       // Values, each after a byte with its size.
  uint32_t free_value = 0;  // The last of a chain of `values` that belong to no group.
  uint32_t packed_count = 0;
  size_t compact_at = 0;  // See unions.h.
};

// One run's share of a key.
struct Part {
  Run* run = nullptr;
  Group* group = nullptr;
};

}  // namespace treadle::engine
