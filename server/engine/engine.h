#pragma once

#include "server/engine/host.h"

namespace treadle::engine {

// Makes this process an engine, as server/wire/launch.h describes, and serves its daemon until
// that goes away; then it kills its own process group. Call it from Python's main thread.
[[noreturn]] void Serve(const Settings& settings);

}  // namespace treadle::engine
