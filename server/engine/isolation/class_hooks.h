// Lets Python code see to the assignments to chosen classes, and to what their `__dict__` shows. A
// metaclass could do that, but the class would then no longer be of the type that its author gave.
//
//   hook_classes(assign, resolve)   once, before any job runs
//   hook_class(cls)
//
// `assign(cls, name, *value)` gets no value for a deletion, and returns whether it has dealt with
// it. `resolve(members)` gets the real `__dict__`, and returns what to show. `raw_members(cls)` and
// `set_raw_member(cls, name, value)` pass by both.
#pragma once

#include "server/engine/core/python.h"

namespace treadle::engine {

void DefineClassHooks(py::module_& module);

}  // namespace treadle::engine
