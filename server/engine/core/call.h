// A job that is one call of a function.
#pragma once

#include "server/engine/core/worker.h"

namespace treadle::engine {

// The job's first task.
void RunCall(Job& job, Worker& worker);

}  // namespace treadle::engine
