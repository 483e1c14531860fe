// per_thread(make): a Python object that stands for another one on each thread, which it gets from
// make() when the thread first uses it. It passes on calls, attributes, items, len() and iteration.
// Its clear() and cache_clear() drop the objects of all threads.
//
// Unlike with threading.local, the fibers of a thread have the same object, and a new thread takes
// over that of one which has ended. With very many threads some share one, so it must be
// thread-safe.
//
// per_context(make, variable) stands in the same way for an object in the dict that is the value of
// a context variable, which must have a default.
#pragma once

#include "server/engine/core/python.h"

namespace treadle::engine {

void DefinePerThread(py::module_& module);

}  // namespace treadle::engine
