// What a MapReduce does with a key's values: the four rows of its table, and the native folds.
#pragma once

#include <cstdint>
#include <span>
#include <variant>

#include "server/engine/mapreduce/values.h"

namespace treadle::engine {

using Outcome = std::variant<int64_t, double, py::object>;
py::object ToPython(Outcome outcome);

// For one task at a time. Its methods throw what the user's functions raise.
class Fold {
 public:
  // Either may be None. `reduce` gets a lazy sequence if a key has more than `lazy_bytes` on disk.
  Fold(py::object combine, py::object reduce, uint64_t lazy_bytes);

  bool collects() const { return kind_ == Kind::kCollect; }
  bool sums() const { return kind_ == Kind::kSum; }

  // Whether Add() may run the user's code for `value`.
  bool NeedsPython(PyObject* value) const {
    return kind_ != Kind::kCollect && !(kind_ != Kind::kCombine && IsNumber(value));
  }
  // Values must come in input order.
  void Add(Run& run, Group& group, PyObject* value, Stamp stamp) const {
    int64_t sum = 0;
    if (kind_ == Kind::kSum && group.kind == Number::Kind::kInteger && PyLong_CheckExact(value) &&
        PyUnstable_Long_IsCompact(reinterpret_cast<PyLongObject*>(value)) != 0 &&
        !__builtin_add_overflow(
            group.number_bits, PyUnstable_Long_CompactValue(reinterpret_cast<PyLongObject*>(value)),
            &sum)) {
      group.number_bits = sum;
    } else {
      AddSlowly(run, group, value, stamp);
    }
  }
  static void AddToSum(Run& run, Group& group, int64_t integer);

  // Whether Merge() is sure to run none of the user's code.
  static bool IsNative(std::span<const Part> parts);
  // The key's folded value, or its list. `parts` are sorted by their first stamps, and are used up.
  Outcome Merge(std::span<const Part> parts) const;

  // The same for a key that has more parts on other hosts, unless the fold collects. It leaves in
  // `group`, which is new, one part that stands for all of these.
  void Condense(std::span<const Part> parts, Run& run, Group& group) const;

  bool reduces() const { return !reduce_.is_none(); }
  py::object Reduce(py::handle key, Outcome merged) const;

 private:
  enum class Kind : uint8_t { kCollect, kCombine, kSum, kMin, kMax };

  static bool IsNumber(PyObject* value) {
    return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value);
  }
  void AddSlowly(Run& run, Group& group, PyObject* value, Stamp stamp) const;
  bool Beats(const Number& challenger, const Number& holder) const;
  // The parts' native fold, if they have one, and where it belongs among their other values.
  using Native = std::optional<std::pair<Outcome, Stamp>>;
  // It passes over a NaN that comes first.
  Native MergeExtremes(std::span<const Part> parts) const;
  py::object FoldValues(std::span<const Part> parts, Native native) const;
  py::object Combine(py::handle a, py::handle b) const;

  const py::object combine_;
  const py::object reduce_;
  const uint64_t lazy_bytes_;
  const Kind kind_;
};

}  // namespace treadle::engine
