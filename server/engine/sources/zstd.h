// zstd for the readers of files, since Python has it only from 3.14 on.
#pragma once

#include "server/engine/core/python.h"

namespace treadle::engine {

// Defines `zstd_compress` and ZstdReader; see _treadle_engine.pyi.
void DefineZstd(py::module_& module);

}  // namespace treadle::engine
