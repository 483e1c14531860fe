// The parts of _treadle_engine.routines that every engine has.
#pragma once

#include "server/concurrent/context.h"
#include "server/engine/core/python.h"

namespace treadle::engine::routines {

void DefineSelect(py::module_& module);
void DefineSpawn(py::module_& module);

// Defines the submodule `routines` and returns it; and defines Scope.context.
py::module_ DefineModule(py::module_& parent);

// A job's own context as a treadle.routines.Context.
py::object WrapRootContext(const concurrent::Context& context);

}  // namespace treadle::engine::routines
