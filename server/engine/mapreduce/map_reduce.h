// A job that maps items to (key, value) pairs, and folds the values of each key.
#pragma once

#include "server/engine/core/job.h"

namespace treadle::engine {

// Lays out the job's stages.
void PlanMapReduce(Job& job);

// Defines what treadle_engine.mapreduce needs of this folder.
void DefineMapReduce(py::module_& module);

}  // namespace treadle::engine
