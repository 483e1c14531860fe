#include "server/engine/mapreduce/numbers.h"

#include <algorithm>
#include <limits>

#include "server/engine/mapreduce/decimals.h"

namespace treadle::engine {
namespace {

using Type = Number::Kind;

// Exact for every 64-bit integer and every double.
long double Widen(const Number& number) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  return number.kind == Type::kFloat ? static_cast<long double>(number.real)
                                     : static_cast<long double>(number.integer);
}

Run::Sum& SumOf(Run& run, Group& group) {
  if (group.sum == 0) {
    run.sums.emplace_back();
    group.sum = run.sums.size();
  }
  return run.sums[group.sum - 1];
}

// Two doubles hold most sums exactly.
void AddToFloats(Run& run, Group& group, double term) {
  const auto [high, lost] = TwoSum(std::bit_cast<double>(group.number_bits), term);
  const auto [low, rest] = TwoSum(std::bit_cast<double>(group.detail), lost);
  group.number_bits = std::bit_cast<int64_t>(high);
  group.detail = std::bit_cast<uint64_t>(low);
  if (rest != 0) SumOf(run, group).floats.Add(rest);
}

void AddToFloats(Run& run, Group& group, int64_t term) {
  const int64_t low = term & UINT32_MAX;
  AddToFloats(run, group, static_cast<double>(term - low));
  AddToFloats(run, group, static_cast<double>(low));
}

// That of its integers and floats, if it has any.
std::optional<KeyResult> BinaryTotal(Run& run, Group& total) {
  if (total.kind == Type::kNone) return std::nullopt;
  const auto low = std::bit_cast<double>(total.detail);
  if (total.sum == 0) {
    if (low == 0) return ToKeyResult(NumberOf(total));
    return NumberOf(total).real + low;  // One addition is rounded correctly.
  }
  Run::Sum& rest = SumOf(run, total);
  if (total.kind != Type::kFloat) {
    const __int128 all = rest.carry + total.number_bits;
    return Own(PyLong_FromNativeBytes(&all, sizeof(all), Py_ASNATIVEBYTES_NATIVE_ENDIAN));
  }
  rest.floats.Add(NumberOf(total).real);
  rest.floats.Add(low);
  rest.floats.Add(rest.carry);
  return rest.floats.Rounded();
}

}  // namespace

py::object ToPython(KeyResult result) {
  if (const auto* integer = std::get_if<int64_t>(&result)) return py::int_(*integer);
  if (const auto* real = std::get_if<double>(&result)) return py::float_(*real);
  return std::get<py::object>(std::move(result));
}

KeyResult ToKeyResult(const Number& number) {
  if (number.kind == Type::kFloat) return number.real;
  if (number.kind == Type::kBool) return py::bool_(number.integer != 0);
  return number.integer;
}

// A sum stays a bool only while it is one bool.
void AddToSumSlowly(Run& run, Group& group, const Number& number) {
  if (number.kind == Type::kDecimal) {
    Run::Sum& sum = SumOf(run, group);
    sum.decimals += number.integer;
    sum.places = std::max<int64_t>(sum.places, number.places);
    return;
  }
  if (group.kind == Type::kFloat) {
    return number.kind == Type::kFloat ? AddToFloats(run, group, number.real)
                                       : AddToFloats(run, group, number.integer);
  }
  if (group.kind == Type::kNone || number.kind == Type::kFloat) {
    const Number before = NumberOf(group);
    group.kind = number.kind;
    group.number_bits = number.integer;
    if (before.kind != Type::kNone) AddToFloats(run, group, before.integer);
    return;
  }
  group.kind = Type::kInteger;
  if (int64_t sum = 0; __builtin_add_overflow(group.number_bits, number.integer, &sum)) {
    SumOf(run, group).carry += number.integer;
  } else {
    group.number_bits = sum;
  }
}

void AddSums(std::span<const Part> parts, Run& run, Group& group) {
  for (const auto& [from, part] : parts) {
    if (part->kind != Type::kNone) AddToSum(run, group, NumberOf(*part));
    if (const auto low = std::bit_cast<double>(part->detail); low != 0) {
      AddToFloats(run, group, low);
    }
    if (part->sum == 0) continue;
    Run::Sum& sum = SumOf(run, group);
    const Run::Sum& more = from->sums[part->sum - 1];
    sum.carry += more.carry;
    sum.decimals += more.decimals;
    sum.places = std::max(sum.places, more.places);
    sum.floats.Add(more.floats);
  }
}

std::optional<KeyResult> TotalOf(std::span<const Part> parts) {
  Run run;
  Group total;
  AddSums(parts, run, total);
  std::optional<KeyResult> binary = BinaryTotal(run, total);
  if (total.sum == 0 || run.sums.front().places < 0) return binary;
  py::object decimal =
      DecimalOf(run.sums.front().decimals, static_cast<int>(run.sums.front().places));
  return binary ? ToPython(*std::move(binary)) + decimal : decimal;
}

void AddToExtreme(Extreme extreme, Group& group, const Number& number, Stamp stamp) {
  if (group.kind != Type::kNone) {
    const auto order = Widen(number) <=> Widen(NumberOf(group));
    const bool wins = order == 0 ? stamp < group.detail : (order < 0) == (extreme == Extreme::kMin);
    if (!wins) return;
  }
  group.kind = number.kind;
  group.number_bits = number.integer;
  group.detail = stamp;
}

}  // namespace treadle::engine
