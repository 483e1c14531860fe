// Changes how CPython counts an object's references, while other threads use the object. The caller
// must be attached and hold a reference. This is the part that depends on CPython's layout.
#pragma once

#include <vector>

#include "server/engine/core/python.h"

namespace treadle::engine {

// Nothing counts its references any more, and it is never freed. The thread that made it may be
// counting at that moment, which undoes the first of those; calling this again then restores it.
void MakeImmortal(PyObject* object);

// Whether the interpreter leaves it out when it counts, so that only the collector can free it.
bool IsDeferred(PyObject* object);

// Its __del__ will not run. Only the caller may have it.
void SkipFinalizer(PyObject* object);

// Not for a class.
bool HasWeakReferences(PyObject* object);

// The values of an instance's attributes, other than its slots. Asking for its __dict__ would
// create that, and slow every later use of an attribute.
std::vector<py::object> AttributeValues(PyObject* instance);

}  // namespace treadle::engine
