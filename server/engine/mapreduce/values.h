// A key's values, gathered from its parts in input order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/engine/mapreduce/packer.h"
#include "server/engine/mapreduce/run.h"

namespace treadle::engine {

struct ListedValue {
  std::string_view packed() const { return run->PackedOf(*value); }

  Stamp stamp;
  const Run* run;
  Run::Value* value;
};
using ListedValues = absl::InlinedVector<ListedValue, 64>;

// Fills `listed`, in input order.
void ListValues(std::span<const Part> parts, ListedValues& listed);
bool ArePacked(const ListedValues& values);
// Appends them, all packed, as a list or a set.
void PackAs(Tag tag, const ListedValues& values, Packer& out);

// Whether there are so many that the key's task should leave other keys to other workers.
bool HasManyValues(std::span<const Part> parts);

// These two use the parts up. The first gives each value an object.
std::vector<Run::Value> TakeValues(std::span<const Part> parts);
// A list; or a sequence that reads from disk, if more than `lazy_bytes` of them are there.
py::object CollectValues(std::span<const Part> parts, uint64_t lazy_bytes);

}  // namespace treadle::engine
