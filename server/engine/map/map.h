// A job that gives a function's value for each item of a source.
#pragma once

#include "server/engine/core/job.h"

namespace treadle::engine {

// Lays out the job's stages.
void PlanMap(Job& job);

}  // namespace treadle::engine
