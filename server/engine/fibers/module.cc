#include "server/engine/fibers/module.h"

#include "server/engine/fibers/internals.h"

namespace treadle::engine::fibers {

void DefineModule(py::module_& parent) {
  if (!HasExpectedLayout()) {
    throw py::import_error("its threads differ from those of " PY_VERSION
                           ", for which the engine was built");
  }
  py::module_ module = routines::DefineModule(parent);
  for (const auto define : {DefineInterception, DefineWaits, DefineLocks, DefineTransfers}) {
    define(module);
  }
}

}  // namespace treadle::engine::fibers
