// What one walker has gathered for one partition: the map phase's product, and all that the merge
// reads. Its parts refer to each other by offset, so it can be written out as it is, with its
// Python objects pickled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "server/engine/mapreduce/exact_sum.h"
#include "server/engine/python.h"

namespace treadle::engine {

inline constexpr int kPartitionBits = 6;
inline constexpr size_t kPartitions = size_t{1} << kPartitionBits;

// A place in the input's order: the chunk's number, and then how often the walker has switched,
// within the chunk, between plain and general keys, or emptied its table. A plain and a general key
// may be equal; the switches keep their values in order all the same. Pairs with one stamp are
// consecutive in the input.
using Stamp = uint64_t;
inline constexpr int kStampChunkShift = 40;

struct Number {
  enum class Kind : uint8_t { kNone, kBool, kInteger, kFloat };

  Kind kind = Kind::kNone;
  union {
    int64_t integer = 0;
    double real;
  };
};

// One key's share of a run. Its bytes follow it; on the general path, an index into Run::keys.
struct Group {
  std::string_view key() const { return {reinterpret_cast<const char*>(this + 1), key_size}; }
  // The key as it was first written.
  std::string_view spelling() const {
    return spelling_size == 0 ? key() : std::string_view(key().end(), spelling_size);
  }
  size_t Words() const { return (sizeof(Group) + key_size + spelling_size + 7) / 8; }

  Stamp first = 0;
  // The native fold so far, with Number's members laid out to leave no padding.
  int64_t number_bits = 0;
  // For a sum, one more than an index into Run::sums, or zero. Otherwise the stamp of the number.
  uint64_t detail = 0;
  uint32_t key_size = 0;
  uint32_t spelling_size = 0;
  uint32_t last_value = 0;  // One more than an index into Run::values, or zero.
  Number::Kind kind = Number::Kind::kNone;
  bool starts_with_nan = false;
};

struct Run {
  // A value that is not folded natively; under `combine`, the fold of those that share a stamp.
  struct Value {
    py::object object;
    Stamp stamp = 0;
    uint32_t previous = 0;  // Of the same group, counted like Group::last_value.
    // If not zero, `object` is the place in a RunFile of so many values, the first with this stamp.
    uint32_t stored = 0;
  };
  // What of a sum does not fit its group.
  struct Sum {
    __int128 carry = 0;
    ExactSum floats;
  };
  struct GeneralKey {
    py::object first;
    py::object lookup;
  };

  Group& At(size_t word) { return *reinterpret_cast<Group*>(&groups[word]); }
  template <typename Visit>
  void ForEachGroup(const Visit& visit) {
    for (size_t word = 0; word < groups.size(); word += At(word).Words()) visit(At(word));
  }
  const GeneralKey& GeneralKeyOf(const Group& group) const;

  void AddValue(Group& group, Value value);
  // Appends the group's to `listed`, in their order.
  void ListValues(const Group& group, std::vector<Value*>& listed);

  // These add a group of another run: empty; without its values; and whole. `key` replaces its own.
  Group& CopyKey(const Run& from, const Group& group, const GeneralKey* key);
  Group& CopyBare(const Run& from, const Group& group, const GeneralKey* key = nullptr);
  void Copy(Run& from, const Group& group, const GeneralKey* key = nullptr);

  // Without what its Python objects take.
  size_t Bytes() const;
  // It keeps its memory.
  void Clear() {
    groups.clear();
    values.clear();
    sums.clear();
    keys.clear();
  }

  std::vector<uint64_t> groups;
  std::vector<Value> values;
  std::vector<Sum> sums;
  std::vector<GeneralKey> keys;
};

}  // namespace treadle::engine
