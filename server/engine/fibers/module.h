// What fibers add to _treadle_engine.routines.
#pragma once

#include "server/engine/routines/module.h"

namespace treadle::engine::fibers {

void DefineInterception(py::module_& module);
void DefineWaits(py::module_& module);
void DefineLocks(py::module_& module);
void DefineTransfers(py::module_& module);

// Defines that submodule, with all of those.
void DefineModule(py::module_& parent);

}  // namespace treadle::engine::fibers
