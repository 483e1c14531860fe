#include "server/engine/mapreduce/values.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"

namespace treadle::engine {
namespace {

constexpr size_t kManyValues = 4096;

// Python itself never untracks these while they are mortal.
bool IsMutableContainer(PyObject* it) {
  return PyList_CheckExact(it) || PyDict_CheckExact(it) || PySet_CheckExact(it);
}

py::list ToList(std::span<Run::Value> values) {
  py::list list(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    PyObject* it = values[i].object.release().ptr();
    if (IsMutableContainer(it) && PyObject_GC_IsTracked(it) == 0 &&
        PyUnstable_IsImmortal(it) == 0) {
      PyObject_GC_Track(it);
    }
    PyList_SET_ITEM(list.ptr(), i, it);
  }
  return list;
}

}  // namespace

void Collect(Run& run, Group& group, py::object value, Stamp stamp) {
  // With no other reference, it is in no cycle.
  if (IsMutableContainer(value.ptr()) && Py_REFCNT(value.ptr()) == 1) {
    PyObject_GC_UnTrack(value.ptr());
  }
  run.AddValue(group, {.object = std::move(value), .stamp = stamp});
}

bool HasManyValues(std::span<const Part> parts) {
  size_t count = 0;
  for (const auto& [run, group] : parts) {
    for (uint32_t at = group->last_value; at != 0; at = run->values[at - 1].previous) {
      count += std::max(run->values[at - 1].stored(), 1U);
      if (count >= kManyValues) return true;
    }
  }
  return false;
}

bool PackValues(std::span<const Part> parts, Packer& out) {
  struct Packed {
    Stamp stamp;
    std::string_view bytes;
  };
  absl::InlinedVector<Packed, 64> values;
  for (const auto& [run, group] : parts) {
    const size_t start = values.size();
    for (uint32_t at = group->last_value; at != 0; at = run->values[at - 1].previous) {
      const Run::Value& value = run->values[at - 1];
      if (value.object) return false;
      values.push_back({.stamp = value.stamp, .bytes = run->PackedOf(value)});
    }
    std::reverse(values.begin() + start, values.end());
  }
  if (!std::ranges::is_sorted(values, {}, &Packed::stamp)) {
    std::ranges::stable_sort(values, {}, &Packed::stamp);
  }
  out.AppendHeader(Tag::kList, values.size());
  for (const Packed& it : values) out.AppendPacked(it.bytes);
  return true;
}

std::vector<Run::Value> TakeValues(std::span<const Part> parts, std::vector<Run::Value> more) {
  std::vector<Run::Value> values = std::move(more);
  for (const auto& [run, group] : parts) {
    const auto start = std::ssize(values);
    for (uint32_t at = group->last_value; at != 0; at = values.back().previous) {
      Run::Value& value = values.emplace_back(std::move(run->values[at - 1]));
      if (value.object) continue;
      value.object = run->ObjectOf(value);
      value.detail = 0;
    }
    std::reverse(values.begin() + start, values.end());
  }
  if (!std::ranges::is_sorted(values, {}, &Run::Value::stamp)) {
    std::ranges::stable_sort(values, {}, &Run::Value::stamp);
  }
  return values;
}

py::object CollectValues(std::span<const Part> parts, uint64_t lazy_bytes) {
  std::vector<Run::Value> values = TakeValues(parts);
  if (std::ranges::none_of(values, &Run::Value::stored)) return ToList(values);
  py::list pieces;
  for (std::span rest(values); !rest.empty();) {
    const size_t loose = std::ranges::find_if(rest, &Run::Value::stored) - rest.begin();
    pieces.append(loose == 0 ? rest.front().object : py::object(ToList(rest.first(loose))));
    rest = rest.subspan(std::max<size_t>(loose, 1));
  }
  return CallPython("join_values", pieces, lazy_bytes);
}

}  // namespace treadle::engine
