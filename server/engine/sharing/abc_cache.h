// isinstance(x, Mapping) looks the answer up in sets that all threads share, under a lock.
// Counter(), Fraction() and much else ask that on each call, so each thread keeps the latest
// answers itself.
#pragma once

#include "server/engine/core/python.h"

namespace treadle::engine {

// Puts the cache in front of the function that ABCMeta.__instancecheck__ calls. Once, before any
// job.
void InstallAbcCache();

}  // namespace treadle::engine
