// A key's values, gathered from its parts in input order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/engine/mapreduce/run.h"

namespace treadle::engine {

// One run's share of a key.
struct Part {
  Run* run = nullptr;
  Group* group = nullptr;
};

// Whether there are so many that the key's task should leave other keys to other workers.
bool HasManyValues(std::span<const Part> parts);

// These two use the parts up.
std::vector<Run::Value> TakeValues(std::span<const Part> parts);
// A list; or a sequence that reads from disk, if more than `lazy_bytes` of them are there.
py::object CollectValues(std::span<const Part> parts, uint64_t lazy_bytes);

}  // namespace treadle::engine
