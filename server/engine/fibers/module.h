// The parts of _treadle_engine.fibers.
#pragma once

#include "server/concurrent/context.h"
#include "server/engine/core/python.h"

namespace treadle::engine::fibers {

void DefinePrimitives(py::module_& module);
void DefineSelect(py::module_& module);
void DefineSpawn(py::module_& module);
void DefineInterception(py::module_& module);
void DefineWaits(py::module_& module);
void DefineLocks(py::module_& module);
void DefineTransfers(py::module_& module);

// Defines the submodule `fibers` of those parts, and Scope.context.
void DefineModule(py::module_& parent);

// A job's own context as a treadle.routines.Context.
py::object WrapRootContext(const concurrent::Context& context);

}  // namespace treadle::engine::fibers
