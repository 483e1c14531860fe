#include "server/engine/mapreduce/unions.h"

#include "server/engine/mapreduce/combine.h"
#include "server/engine/mapreduce/key_index.h"
#include "server/engine/mapreduce/runs.h"

namespace treadle::engine {
namespace {

constexpr size_t kLeastToCompact = 4096;

void Compact(Run& run) {
  Run kept;
  ListedValues listed;
  run.ForEachGroup([&](Group& group) {
    // Not by stamp, since the order of a stack of partial results must stay.
    listed.clear();
    run.ForEachValue(group, [&](Run::Value& it) { listed.push_back({it.stamp, &run, &it}); });
    std::ranges::reverse(listed);
    DropRepeats(listed);
    group.last_value = 0;
    for (const ListedValue& it : listed) kept.CopyValue(group, run, *it.value);
  });
  // If it has gained little, the next time can wait longer.
  const size_t growth = 2 * kept.values.size() > run.values.size() ? 4 : 2;
  run.compact_at = growth * kept.values.size();
  run.values = std::move(kept.values);
  run.packed = std::move(kept.packed);
  run.packed_count = kept.packed_count;
  run.free_value = 0;
}

}  // namespace

bool IsUnion(py::handle function) {
  const py::handle set(reinterpret_cast<PyObject*>(&PySet_Type));
  return IsOperator(function, "or_") || IsOperator(function, "ior") ||
         function.is(set.attr("union"));
}

void AddMembers(Run& run, Group& group, std::string_view set, Stamp stamp) {
  PackedReader reader(set.data());
  reader.ReadTag();
  for (uint32_t left = reader.ReadSize(); left > 0; --left) {
    run.AddPacked(group, reader.Skip(), stamp);
  }
  if (run.values.size() >= std::max<size_t>(run.compact_at, kLeastToCompact)) Compact(run);
}

void DropRepeats(ListedValues& values) {
  if (values.size() < 2) return;
  KeyIndex index;
  index.Reserve(values.size());
  uint32_t kept = 0;
  for (const ListedValue it : values) {
    const auto is_same = [&](uint32_t other) { return values[other].packed() == it.packed(); };
    const uint32_t place =
        it.value->object ? kept
                         : index.FindOrAdd(HashKey(it.packed()), is_same, [kept] { return kept; });
    if (place == kept || it.stamp < values[place].stamp) values[place] = it;
    if (place == kept) ++kept;
  }
  values.resize(kept);
}

std::vector<Run::Value> TakeSets(std::span<const Part> parts) {
  ListedValues listed;
  ListValues(parts, listed);
  std::vector<Run::Value> sets;
  bool is_open = false;  // Whether the last one is of members.
  for (const auto& [stamp, run, value] : listed) {
    if (value->object) {
      sets.push_back(std::move(*value));
      is_open = false;
      continue;
    }
    if (!std::exchange(is_open, true)) sets.push_back({py::set(), stamp});
    if (PySet_Add(sets.back().object.ptr(), run->ObjectOf(*value).ptr()) != 0) {
      throw py::error_already_set();
    }
  }
  return sets;
}

}  // namespace treadle::engine
