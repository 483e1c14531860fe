// Tells the values that user code can no longer change, and which therefore need no copy.
#pragma once

#include "server/engine/core/python.h"

namespace treadle::engine {

inline bool IsScalar(PyObject* value) {
  return PyLong_CheckExact(value) || PyUnicode_CheckExact(value) || PyFloat_CheckExact(value) ||
         PyBytes_CheckExact(value) || PyBool_Check(value) || value == Py_None;
}

// Whether all that is mutable in it is held by the caller alone. `alone` says that of what holds
// it.
bool IsUnsharedPlainData(PyObject* value, bool alone, int depth = 0);

}  // namespace treadle::engine
