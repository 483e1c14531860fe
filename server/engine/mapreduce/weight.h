// Estimates the memory that Python objects take, from samples.
#pragma once

#include <cstddef>
#include <random>

#include "server/engine/mapreduce/runs.h"

namespace treadle::engine {

// The bytes of an object with what it holds. One that others refer to as well counts only with its
// share, apart from `our_references`.
double Weigh(py::handle object, Py_ssize_t our_references = 0);

struct ObjectCount {
  size_t all = 0;       // The values and the general keys.
  size_t unpacked = 0;  // The rest weigh nothing.
};
ObjectCount CountObjects(const Runs& runs);
// The mean weight of a few of them all. There must be at least one.
double SampleWeight(const Runs& runs, std::minstd_rand& random);

}  // namespace treadle::engine
