#include "server/engine/mapreduce/values.h"

#include <algorithm>

#include "server/engine/mapreduce/run_format.h"

namespace treadle::engine {
namespace {

constexpr size_t kManyValues = 4096;

void SortByStamp(std::vector<Run::Value>& values) {
  if (std::ranges::is_sorted(values, {}, &Run::Value::stamp)) return;
  std::ranges::stable_sort(values, {}, &Run::Value::stamp);
}

// The values of a plain key and of a general one that equals it may alternate within a batch.
std::vector<Run::Value> Unbatched(std::vector<Run::Value> values) {
  std::vector<Run::Value> all;
  for (Run::Value& value : values) {
    if (value.stored == 0) {
      all.push_back(std::move(value));
      continue;
    }
    const auto [objects, bytes] =
        value.object.attr("read")().cast<std::pair<py::list, py::bytes>>();
    const auto stamps = ArrayOf<Stamp>(bytes);
    for (size_t i = 0; i < value.stored; ++i) {
      all.push_back({.object = objects[i], .stamp = stamps.empty() ? value.stamp : stamps.at(i)});
    }
  }
  SortByStamp(all);
  return all;
}

py::list ToList(std::span<Run::Value> values) {
  py::list list(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    PyList_SET_ITEM(list.ptr(), i, values[i].object.release().ptr());
  }
  return list;
}

}  // namespace

bool HasManyValues(std::span<const Part> parts) {
  size_t count = 0;
  for (const auto& [run, group] : parts) {
    for (uint32_t at = group->last_value; at != 0; at = run->values[at - 1].previous) {
      count += std::max(run->values[at - 1].stored, 1U);
      if (count >= kManyValues) return true;
    }
  }
  return false;
}

std::vector<Run::Value> TakeValues(std::span<const Part> parts) {
  std::vector<Run::Value*> listed;
  for (const auto& [run, group] : parts) run->ListValues(*group, listed);
  std::vector<Run::Value> values;
  values.reserve(listed.size());
  for (Run::Value* value : listed) values.push_back(std::move(*value));
  SortByStamp(values);
  return values;
}

py::object CollectValues(std::span<const Part> parts, uint64_t lazy_bytes) {
  std::vector<Run::Value> values = TakeValues(parts);
  if (std::ranges::none_of(values, &Run::Value::stored)) return ToList(values);
  const auto overlaps = [](const Run::Value& a, const Run::Value& b) {
    return a.stored != 0 && a.object.attr("last_stamp").cast<Stamp>() > b.stamp;
  };
  if (std::ranges::adjacent_find(values, overlaps) != values.end()) {
    values = Unbatched(std::move(values));
    return ToList(values);
  }
  py::list pieces;
  for (std::span rest(values); !rest.empty();) {
    const size_t loose = std::ranges::find_if(rest, &Run::Value::stored) - rest.begin();
    pieces.append(loose == 0 ? rest.front().object : py::object(ToList(rest.first(loose))));
    rest = rest.subspan(std::max<size_t>(loose, 1));
  }
  return CallPython("join_values", pieces, lazy_bytes);
}

}  // namespace treadle::engine
