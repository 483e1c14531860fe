// Makes this process an engine, as server/wire/launch.h describes. Call these from Python's main
// thread, in this order.
#pragma once

#include <functional>
#include <string>

#include "server/engine/core/worker.h"

namespace treadle::engine {

// Defines what core has for Python. Its `start()` must be called next; see _treadle_engine.pyi.
void DefineCore(py::module_& module);

// It is never destroyed. `runner` is a treadle_engine.runners.Runner.
Engine& MakeEngine(py::object runner, CoroutineRunner& coroutines);

// `environment` is a treadle.v1.Environment in JSON. `plan` lays out the stages of any job that is
// not a call. The watchdog calls `on_tick`. It returns only in a worker process that is to exit.
void Serve(Engine& engine, const std::string& environment, void (*plan)(Job&),
           std::function<void()> on_tick);

}  // namespace treadle::engine
