// What asyncio/ gives the engine.
#pragma once

#include "server/engine/core/coroutine.h"

namespace treadle::engine::asyncio {

// Runs each coroutine on a fiber, with a standard event loop of its own.
CoroutineRunner& FiberCoroutineRunner();

// The native parts of the parallel loop; see treadle_engine/parallel/native.pyi.
void DefineModule(py::module_ module);

}  // namespace treadle::engine::asyncio
