// Awaits coroutines in a Python with the GIL.
#pragma once

#include "server/engine/core/coroutine.h"

namespace treadle::engine::process {

// Runs each on a thread, with a standard event loop of its own. It holds the slot between waits.
CoroutineRunner& ThreadCoroutineRunner();

// Defines `await_events`, by which those loops wait; see _treadle_engine.pyi.
void DefineCoroutineWait(py::module_& module);

}  // namespace treadle::engine::process
