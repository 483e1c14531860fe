// Tells, in less time than a task takes, whether the caller's state is as it was. Which state that
// is, treadle._bundles.client_state decides.
#pragma once

#include <pybind11/pybind11.h>

namespace treadle::lane {

// `probes` is a tuple in which each callable is followed by what it must return. None never holds.
bool ProbesHold(pybind11::handle probes);

// Defines `probes_hold`, and two such callables:
//   process_hash()     changes with the working directory and the environment
//   raw_bytes(object)  the fields of an object whose type is written in C
void DefineProbes(pybind11::module_& module);

}  // namespace treadle::lane
