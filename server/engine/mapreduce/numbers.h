// The native folds: sums, minima and maxima of int, float and bool; and sums of Decimals. They need
// no order, so each takes one slot for a key, in its Group.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "server/engine/mapreduce/run.h"

namespace treadle::engine {

// A key's result, which need not become a Python object.
using KeyResult = std::variant<int64_t, double, py::object>;
py::object ToPython(KeyResult result);
KeyResult ToKeyResult(const Number& number);

// False for anything else, or an integer past 64 bits.
inline bool ToNumber(PyObject* value, Number& number) {
  if (PyFloat_CheckExact(value)) {
    number.kind = Number::Kind::kFloat;
    number.real = PyFloat_AS_DOUBLE(value);
    return true;
  }
  if (!PyLong_CheckExact(value) && !PyBool_Check(value)) return false;
  auto* integer = reinterpret_cast<PyLongObject*>(value);
  int overflow = 0;
  number.kind = PyBool_Check(value) ? Number::Kind::kBool : Number::Kind::kInteger;
  number.integer = PyUnstable_Long_IsCompact(integer) != 0
                       ? PyUnstable_Long_CompactValue(integer)
                       : PyLong_AsLongLongAndOverflow(value, &overflow);
  return overflow == 0;
}

inline Number NumberOf(const Group& group) {
  Number number{.kind = group.kind};
  number.integer = group.number_bits;
  return number;
}

// A float must be one that ExactSum accepts.
void AddToSumSlowly(Run& run, Group& group, const Number& number);
inline void AddToSum(Run& run, Group& group, const Number& number) {
  int64_t sum = 0;
  if (group.kind == Number::Kind::kInteger && number.kind == Number::Kind::kInteger &&
      !__builtin_add_overflow(group.number_bits, number.integer, &sum)) [[likely]] {
    group.number_bits = sum;
  } else {
    AddToSumSlowly(run, group, number);
  }
}
// Adds the sums of `parts` to `group`, exactly.
void AddSums(std::span<const Part> parts, Run& run, Group& group);
// Nothing, if they have no numbers.
std::optional<KeyResult> TotalOf(std::span<const Part> parts);

enum class Extreme : uint8_t { kMin, kMax };
// Of equals, such as 1 and 1.0, the earliest stays. `number` is no NaN.
void AddToExtreme(Extreme extreme, Group& group, const Number& number, Stamp stamp);

}  // namespace treadle::engine
