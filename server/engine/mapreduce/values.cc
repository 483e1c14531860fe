#include "server/engine/mapreduce/values.h"

#include <algorithm>

namespace treadle::engine {
namespace {

constexpr size_t kManyValues = 4096;

py::list ToList(std::span<Run::Value> values) {
  py::list list(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    PyList_SET_ITEM(list.ptr(), i, values[i].object.release().ptr());
  }
  return list;
}

}  // namespace

void ListValues(std::span<const Part> parts, ListedValues& listed) {
  listed.erase(listed.begin(), listed.end());
  for (const auto& [run, group] : parts) {
    const size_t start = listed.size();
    run->ForEachValue(*group, [&](Run::Value& it) { listed.push_back({it.stamp, run, &it}); });
    std::reverse(listed.begin() + start, listed.end());
  }
  if (!std::ranges::is_sorted(listed, {}, &ListedValue::stamp)) {
    std::ranges::stable_sort(listed, {}, &ListedValue::stamp);
  }
}

bool ArePacked(const ListedValues& values) {
  return std::ranges::none_of(values, [](const ListedValue& it) { return !!it.value->object; });
}

void PackAs(Tag tag, const ListedValues& values, Packer& out) {
  out.AppendHeader(tag, values.size());
  for (const ListedValue& it : values) out.AppendPacked(it.packed());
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

std::vector<Run::Value> TakeValues(std::span<const Part> parts) {
  ListedValues listed;
  ListValues(parts, listed);
  std::vector<Run::Value> values;
  values.reserve(listed.size());
  for (const auto& [stamp, run, value] : listed) {
    values.push_back(value->object ? std::move(*value) : Run::Value{run->ObjectOf(*value), stamp});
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
  return kSpilled.Call("join_values", pieces, lazy_bytes);
}

}  // namespace treadle::engine
