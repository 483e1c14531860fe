// A key's values, gathered from its parts in input order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/engine/mapreduce/packer.h"
#include "server/engine/mapreduce/run.h"

namespace treadle::engine {

// Adds a value that is only kept, and that the collector need not visit meanwhile.
void Collect(Run& run, Group& group, py::object value, Stamp stamp);

// Whether there are so many that the key's task should leave other keys to other workers.
bool HasManyValues(std::span<const Part> parts);

// Appends their list to `out`, if they are all packed. Returns whether they are.
bool PackValues(std::span<const Part> parts, Packer& out);

// These two use the parts up. The first gives each value an object, and sorts `more` in.
std::vector<Run::Value> TakeValues(std::span<const Part> parts, std::vector<Run::Value> more = {});
// A list; or a sequence that reads from disk, if more than `lazy_bytes` of them are there.
py::object CollectValues(std::span<const Part> parts, uint64_t lazy_bytes);

}  // namespace treadle::engine
