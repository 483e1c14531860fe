// The parts of treadle_engine._native.routines.
#pragma once

#include "server/concurrent/context.h"
#include "server/engine/core/python.h"
#include "server/engine/fibers/internals.h"

namespace treadle::engine::fibers {

void DefinePrimitives(py::module_& module);
void DefineSelect(py::module_& module);
void DefineSpawn(py::module_& module);
void DefineInterception(py::module_& module);
void DefineWaits(py::module_& module);
void DefineLocks(py::module_& module);
void DefineTransfers(py::module_& module);

inline void DefineModule(py::module_ module) {
  if (!HasExpectedLayout()) {
    throw py::import_error("its threads differ from those of " PY_VERSION
                           ", for which the engine was built");
  }
  for (const auto define : {DefinePrimitives, DefineSelect, DefineSpawn, DefineInterception,
                            DefineWaits, DefineLocks, DefineTransfers}) {
    define(module);
  }
}

// A job's own context as a treadle.routines.Context.
py::object WrapRootContext(const concurrent::Context& context);

}  // namespace treadle::engine::fibers
