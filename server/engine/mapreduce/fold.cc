#include "server/engine/mapreduce/fold.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

namespace treadle::engine {
namespace {

using Type = Number::Kind;

// kNone for anything else, or an integer past 64 bits.
Number ToNumber(PyObject* value) {
  Number number;
  if (PyFloat_CheckExact(value)) {
    number.kind = Type::kFloat;
    number.real = PyFloat_AS_DOUBLE(value);
  } else if (PyLong_CheckExact(value) || PyBool_Check(value)) {
    int overflow = 0;
    number.integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow == 0) number.kind = PyBool_Check(value) ? Type::kBool : Type::kInteger;
  }
  return number;
}

Number NumberOf(const Group& group) {
  Number number{.kind = group.kind};
  if (group.kind == Type::kFloat) {
    number.real = std::bit_cast<double>(group.number_bits);
  } else {
    number.integer = group.number_bits;
  }
  return number;
}

Outcome ToOutcome(const Number& number) {
  if (number.kind == Type::kFloat) return number.real;
  if (number.kind == Type::kBool) return py::bool_(number.integer != 0);
  return number.integer;
}

// Exact for every 64-bit integer and every double.
long double Widen(const Number& number) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  return number.kind == Type::kFloat ? static_cast<long double>(number.real)
                                     : static_cast<long double>(number.integer);
}

Run::Sum& SumOf(Run& run, Group& group) {
  if (group.detail == 0) {
    run.sums.emplace_back();
    group.detail = run.sums.size();
  }
  return run.sums[group.detail - 1];
}

// In a sum, the group's own number holds the integers. It stays a bool only while it is one bool.
bool AddNumber(Run& run, Group& group, const Number& number) {
  if (number.kind == Type::kFloat) {
    if (!ExactSum::Accepts(number.real)) return false;
    SumOf(run, group).floats.Add(number.real);
    return true;
  }
  int64_t sum = 0;
  if (__builtin_add_overflow(group.number_bits, number.integer, &sum)) {
    SumOf(run, group).carry += number.integer;
  } else {
    group.number_bits = sum;
  }
  group.kind = group.kind == Type::kNone ? number.kind : Type::kInteger;
  return true;
}

std::optional<Outcome> MergeSums(std::span<const Part> parts) {
  __int128 integers = 0;
  Type kind = Type::kNone;
  ExactSum floats;
  for (const auto& [run, group] : parts) {
    integers += group->number_bits;
    if (group->kind != Type::kNone) kind = kind == Type::kNone ? group->kind : Type::kInteger;
    if (group->detail == 0) continue;
    integers += run->sums[group->detail - 1].carry;
    floats.Add(run->sums[group->detail - 1].floats);
  }
  if (!floats.empty()) {
    if (kind != Type::kNone) floats.Add(integers);
    return floats.Rounded();
  }
  if (kind == Type::kNone) return std::nullopt;
  Number number{.kind = kind};
  number.integer = static_cast<int64_t>(integers);
  if (number.integer == integers) return ToOutcome(number);
  return Own(PyLong_FromNativeBytes(&integers, sizeof(integers), Py_ASNATIVEBYTES_NATIVE_ENDIAN));
}

}  // namespace

py::object ToPython(Outcome outcome) {
  if (const auto* integer = std::get_if<int64_t>(&outcome)) return py::int_(*integer);
  if (const auto* real = std::get_if<double>(&outcome)) return py::float_(*real);
  return std::get<py::object>(std::move(outcome));
}

void Fold::AddToSum(Run& run, Group& group, int64_t integer) {
  AddNumber(run, group, {.kind = Type::kInteger, .integer = integer});
}

Fold::Fold(py::object combine, py::object reduce, uint64_t lazy_bytes)
    : combine_(std::move(combine)),
      reduce_(std::move(reduce)),
      lazy_bytes_(reduce_.is_none() ? UINT64_MAX : lazy_bytes),
      kind_([this] {
        if (combine_.is_none()) return Kind::kCollect;
        if (combine_.is(py::module_::import("operator").attr("add"))) return Kind::kSum;
        const py::module_ builtins = py::module_::import("builtins");
        if (combine_.is(builtins.attr("min"))) return Kind::kMin;
        return combine_.is(builtins.attr("max")) ? Kind::kMax : Kind::kCombine;
      }()) {}

bool Fold::Beats(const Number& challenger, const Number& holder) const {
  if (holder.kind == Type::kNone) return true;
  return kind_ == Kind::kMin ? Widen(challenger) < Widen(holder)
                             : Widen(challenger) > Widen(holder);
}

void Fold::AddSlowly(Run& run, Group& group, PyObject* value, Stamp stamp) const {
  const Number number = kind_ >= Kind::kSum ? ToNumber(value) : Number();
  if (number.kind != Type::kNone && kind_ == Kind::kSum) {
    if (AddNumber(run, group, number)) return;
  } else if (kind_ >= Kind::kMin && PyFloat_Check(value) && std::isnan(PyFloat_AS_DOUBLE(value))) {
    // Python's min and max keep a NaN that comes first, and pass over any other.
    group.starts_with_nan |= group.kind == Type::kNone && group.last_value == 0;
    return;
  } else if (number.kind != Type::kNone) {
    if (!Beats(number, NumberOf(group))) return;
    group.kind = number.kind;
    group.number_bits =
        number.kind == Type::kFloat ? std::bit_cast<int64_t>(number.real) : number.integer;
    group.detail = stamp;
    return;
  }

  if (kind_ != Kind::kCollect && group.last_value != 0) {
    if (Run::Value& last = run.values[group.last_value - 1]; last.stamp == stamp) {
      last.object = Combine(last.object, value);
      return;
    }
  }
  run.AddValue(group, {.object = py::reinterpret_borrow<py::object>(value), .stamp = stamp});
}

Fold::Native Fold::MergeExtremes(std::span<const Part> parts) const {
  Number best;
  Stamp stamp = 0;
  for (const auto& [run, group] : parts) {
    const Number number = NumberOf(*group);
    if (number.kind == Type::kNone) continue;
    // Of equals, such as 1 and 1.0, the earliest stays.
    if (Beats(number, best) || (!Beats(best, number) && group->detail < stamp)) {
      best = number;
      stamp = group->detail;
    }
  }
  if (best.kind == Type::kNone) return std::nullopt;
  return std::pair(ToOutcome(best), stamp);
}

bool Fold::IsNative(std::span<const Part> parts) {
  return std::ranges::all_of(parts, [](const Part& part) { return part.group->last_value == 0; });
}

Outcome Fold::Merge(std::span<const Part> parts) const {
  if (kind_ == Kind::kCollect) return CollectValues(parts, lazy_bytes_);
  Native native;
  if (kind_ == Kind::kSum) {
    if (std::optional<Outcome> sum = MergeSums(parts)) native.emplace(*std::move(sum), 0);
  } else if (parts.front().group->starts_with_nan) {
    native.emplace(std::numeric_limits<double>::quiet_NaN(), 0);
  } else if (kind_ >= Kind::kMin) {
    native = MergeExtremes(parts);
  }
  if (native && IsNative(parts)) return std::move(native->first);
  return FoldValues(parts, std::move(native));
}

void Fold::Condense(std::span<const Part> parts, Run& run, Group& group) const {
  if (kind_ >= Kind::kMin) {
    // Should an earlier share have the key too, it is the rest that counts.
    group.starts_with_nan = parts.front().group->starts_with_nan;
    Native best = MergeExtremes(parts);
    if (!best && IsNative(parts)) return;
    return AddSlowly(run, group, FoldValues(parts, std::move(best)).ptr(), group.first);
  }
  for (const auto& [from, part] : parts) {
    if (part->kind != Type::kNone) AddNumber(run, group, NumberOf(*part));
    if (part->detail == 0) continue;
    Run::Sum& sum = SumOf(run, group);
    sum.carry += from->sums[part->detail - 1].carry;
    sum.floats.Add(from->sums[part->detail - 1].floats);
  }
  if (IsNative(parts)) return;
  run.AddValue(group, {.object = FoldValues(parts, std::nullopt), .stamp = group.first});
}

py::object Fold::FoldValues(std::span<const Part> parts, Native native) const {
  std::vector<Run::Value> values = TakeValues(parts);
  if (native) {
    values.insert(std::ranges::lower_bound(values, native->second, {}, &Run::Value::stamp),
                  {.object = ToPython(std::move(native->first))});
  }
  py::object folded = std::move(values.at(0).object);
  for (const Run::Value& value : std::span(values).subspan(1))
    folded = Combine(folded, value.object);
  return folded;
}

py::object Fold::Reduce(py::handle key, Outcome merged) const {
  py::object values = ToPython(std::move(merged));
  if (kind_ != Kind::kCollect) values = py::list(py::make_tuple(values));
  return reduce_(key, values);
}

py::object Fold::Combine(py::handle a, py::handle b) const {
  const std::array arguments{a.ptr(), b.ptr()};
  return Own(PyObject_Vectorcall(combine_.ptr(), arguments.data(), arguments.size(), nullptr));
}

}  // namespace treadle::engine
