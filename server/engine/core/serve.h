#pragma once

#include "server/engine/core/engine.h"

namespace treadle::engine {

// Call both from Python's main thread, in this order.

// From now on, this process kills its own process group when the daemon ends.
void BindToDaemon(int daemon);
// Makes this process an engine, as server/wire/launch.h describes.
[[noreturn]] void Serve(const Settings& settings);

}  // namespace treadle::engine
