#include "server/engine/mapreduce/fold.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "server/engine/mapreduce/copies.h"
#include "server/engine/mapreduce/unions.h"

namespace treadle::engine {
namespace {

const PythonModule kMixedSums("treadle_engine.mapreduce.mixed_sums");

py::object BoxNumber(const Number& number) { return ToPython(ToKeyResult(number)); }

// Among other values, a native extreme takes its place in the input's order.
Run::Value BoxExtreme(const Group& group) {
  return {.object = BoxNumber(NumberOf(group)), .stamp = group.detail};
}

// Python's min and max keep a NaN that comes first, and pass over any other. Returns `is_nan`.
bool NoteNan(const Table::Place& place, bool is_nan) {
  if (place.is_first) place.group.starts_with_nan = is_nan;
  return is_nan;
}

}  // namespace

Fold::Fold(py::object combine, py::object reduce, uint64_t lazy_bytes, FoldTree tree)
    : kind_(KindOf(combine)),
      sums_decimals_(kind_ == Kind::kSum && !tree.is_flat()),
      combine_(std::move(combine),
               kind_ == Kind::kSum     ? &PyList_Type
               : kind_ == Kind::kUnion ? &PySet_Type
                                       : nullptr,
               tree),
      reduce_(std::move(reduce)),
      lazy_bytes_(reduce_.is_none() ? UINT64_MAX : lazy_bytes) {}

Fold::Kind Fold::KindOf(py::handle combine) {
  if (combine.is_none()) return Kind::kCollect;
  if (IsAddition(combine)) return Kind::kSum;
  if (IsUnion(combine)) return Kind::kUnion;
  const py::module_ builtins = py::module_::import("builtins");
  if (combine.is(builtins.attr("min"))) return Kind::kMin;
  return combine.is(builtins.attr("max")) ? Kind::kMax : Kind::kCombine;
}

void Fold::AddCandidate(const Table::Place& place, const Number& number,
                        const StampRange& range) const {
  if (NoteNan(place, number.kind == Number::Kind::kFloat && std::isnan(number.real))) return;
  if (place.group.last_value == 0) return AddToExtreme(extreme(), place.group, number, range.last);
  AddObject(place, BoxNumber(number), range);
}

void Fold::AddPacked(const Table::Place& place, std::string_view bytes,
                     const StampRange& range) const {
  if (collects()) return place.run.AddPacked(place.group, bytes, range.last);
  if (place.run.EndsWithObject(place.group)) return AddObject(place, Unpack(bytes.data()), range);
  AddMembers(place.run, place.group, bytes, range.last);
}

void Fold::AddObject(const Table::Place& place, py::object value, const StampRange& range) const {
  if (collects()) return place.run.AddValue(place.group, {std::move(value), range.last});
  if (kind_ >= Kind::kMin) {
    const bool is_nan = PyFloat_Check(value.ptr()) && std::isnan(PyFloat_AS_DOUBLE(value.ptr()));
    if (NoteNan(place, is_nan)) return;
    if (place.group.kind != Number::Kind::kNone) {
      place.run.AddValue(place.group, BoxExtreme(place.group));
      place.group.kind = Number::Kind::kNone;
    }
  }
  NamingKey(place.run, place.group,
            [&] { combine_.Add(place.run, place.group, std::move(value), range); });
}

void Fold::EndRange(Runs& runs, const StampRange& range) const {
  const Stamp next = StampOfChunk(ChunkOf(range.last) + 1);
  for (const Side side : {Side::kPlain, Side::kGeneral}) {
    for (Run& run : runs.Of(side)) {
      run.ForEachGroup([&](Group& group) {
        if (!run.EndsWithObject(group)) return;
        NamingKey(run, group, [&] { combine_.Collapse(run, group, range, next); });
      });
    }
  }
}

bool Fold::IsNative(std::span<const Part> parts) {
  return std::ranges::all_of(parts, [](const Part& part) { return part.group->last_value == 0; });
}

void Fold::MergeExtremes(std::span<const Part> parts, Group& best) const {
  for (const auto& [run, group] : parts) {
    if (group->kind == Number::Kind::kNone) continue;
    AddToExtreme(extreme(), best, NumberOf(*group), group->detail);
  }
}

py::object Fold::FoldObjects(std::span<const Part> parts) const {
  std::vector<Run::Value> values = kind_ == Kind::kUnion ? TakeSets(parts) : TakeValues(parts);
  for (const auto& [run, group] : parts) {
    if (kind_ < Kind::kMin || group->kind == Number::Kind::kNone) continue;
    values.insert(std::ranges::lower_bound(values, group->detail, {}, &Run::Value::stamp),
                  BoxExtreme(*group));
  }
  return combine_.FoldAll(values);
}

bool Fold::MergePacked(std::span<const Part> parts, Packer& out) const {
  if (reduces() || !(collects() || kind_ == Kind::kUnion)) return false;
  ListedValues values;
  ListValues(parts, values);
  if (!ArePacked(values)) return false;
  if (!collects()) DropRepeats(values);
  PackAs(collects() ? Tag::kList : Tag::kSet, values, out);
  return true;
}

KeyResult Fold::Merge(std::span<const Part> parts) const {
  if (collects()) return CollectValues(parts, lazy_bytes_);
  if (kind_ == Kind::kSum) {
    std::optional<KeyResult> total = TotalOf(parts);
    if (!total) return FoldObjects(parts);
    if (IsNative(parts)) return *std::move(total);
    return kMixedSums.Call("add_numbers", ToPython(*std::move(total)), FoldObjects(parts));
  }
  if (parts.front().group->starts_with_nan) return std::numeric_limits<double>::quiet_NaN();
  if (!IsNative(parts)) return FoldObjects(parts);
  Group best;
  MergeExtremes(parts, best);
  return ToKeyResult(NumberOf(best));
}

void Fold::Condense(std::span<const Part> parts, Run& run, Group& group) const {
  // Should an earlier share have the key too, it is the rest that counts.
  group.starts_with_nan = parts.front().group->starts_with_nan;
  if (kind_ == Kind::kSum) AddSums(parts, run, group);
  if (!IsNative(parts)) {
    run.AddValue(group, {.object = FoldObjects(parts), .stamp = group.first});
  } else if (kind_ >= Kind::kMin) {
    MergeExtremes(parts, group);
    group.detail = group.first;
  }
}

py::object Fold::Reduce(py::handle key, KeyResult merged) const {
  py::object values = ToPython(std::move(merged));
  if (!collects()) values = py::list(py::make_tuple(values));
  const py::object result = reduce_(key, values);
  values = {};  // What the result has taken over from them is then its own.
  return CopyIfShared(result, /*alone=*/true);
}

}  // namespace treadle::engine
