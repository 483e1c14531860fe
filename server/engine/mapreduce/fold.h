// What a MapReduce does with a key's values: it collects or combines them, and may reduce that.
#pragma once

#include <cstdint>
#include <span>

#include "server/engine/mapreduce/combine.h"
#include "server/engine/mapreduce/decimals.h"
#include "server/engine/mapreduce/numbers.h"
#include "server/engine/mapreduce/packer.h"
#include "server/engine/mapreduce/table.h"

namespace treadle::engine {

// Calls `work`, and adds the group's key to a Python error that it throws.
template <typename Work>
void NamingKey(Run& run, const Group& group, const Work& work) {
  try {
    work();
  } catch (const py::error_already_set& error) {
    kPairs.Call("note_key", ValueOf(error), run.KeyOf(group));
    throw;
  }
}

// For one task at a time. Its methods throw what the user's functions raise.
class Fold {
 public:
  // Either may be None. `reduce` gets a lazy sequence if a key has more than `lazy_bytes` on disk.
  Fold(py::object combine, py::object reduce, uint64_t lazy_bytes, FoldTree tree);

  // Other copies of the same functions.
  void SetFunctions(py::object combine, py::object reduce) {
    combine_.SetFunction(std::move(combine));
    reduce_ = std::move(reduce);
  }

  bool collects() const { return kind_ == Kind::kCollect; }
  bool reduces() const { return !reduce_.is_none(); }

  // Whether the value is a number that is folded natively.
  bool Unbox(PyObject* value, Number& number) const {
    if (kind_ < Kind::kSum) return false;
    if (ToNumber(value, number)) {
      return number.kind != Number::Kind::kFloat || kind_ != Kind::kSum ||
             ExactSum::Accepts(number.real);
    }
    number.kind = Number::Kind::kDecimal;
    return sums_decimals_ && ToUnits(value, number.integer, number.places);
  }

  // Appends the value if it can be kept packed, and returns whether it did.
  bool Pack(PyObject* value, Packer& out) const {
    return collects() ? out.AppendSmallValue(value)
                      : kind_ == Kind::kUnion && out.AppendSmallSet(value);
  }

  // Within `range`, whose last stamp is theirs, values must come in input order.
  [[gnu::always_inline]] void AddNumber(const Table::Place& place, const Number& number,
                                        const StampRange& range) const {
    kind_ == Kind::kSum ? AddToSum(place.run, place.group, number)
                        : AddCandidate(place, number, range);
  }
  // The bytes are from Pack().
  void AddPacked(const Table::Place& place, std::string_view bytes, const StampRange& range) const;
  void AddObject(const Table::Place& place, py::object value, const StampRange& range) const;
  // No more values will come in `range`, which ends with a chunk.
  void EndRange(Runs& runs, const StampRange& range) const;

  // Whether Merge() is sure to run none of the user's code.
  static bool IsNative(std::span<const Part> parts);
  // Appends the key's result, if its values are all packed, and returns whether they are.
  bool MergePacked(std::span<const Part> parts, Packer& out) const;
  // The key's folded value, or its list. `parts` are sorted by their first stamps, and are used up.
  KeyResult Merge(std::span<const Part> parts) const;

  // The same for a key that has more parts on other hosts, unless the fold collects. It leaves in
  // `group`, which is new, one part that stands for all of these.
  void Condense(std::span<const Part> parts, Run& run, Group& group) const;

  py::object Reduce(py::handle key, KeyResult merged) const;

 private:
  enum class Kind : uint8_t { kCollect, kCombine, kUnion, kSum, kMin, kMax };

  static Kind KindOf(py::handle combine);
  Extreme extreme() const { return kind_ == Kind::kMin ? Extreme::kMin : Extreme::kMax; }
  void AddCandidate(const Table::Place& place, const Number& number, const StampRange& range) const;
  // Leaves their native extreme in `best`.
  void MergeExtremes(std::span<const Part> parts, Group& best) const;
  // There must be some. A native extreme counts as one of them.
  py::object FoldObjects(std::span<const Part> parts) const;

  const Kind kind_;
  // Not where the values are folded as in a loop, whose rounding this would change.
  const bool sums_decimals_;
  Combine combine_;
  py::object reduce_;
  const uint64_t lazy_bytes_;
};

}  // namespace treadle::engine
