// Between Python's values and the bodies of a lane's messages. All of these throw Python's errors.
//
// Plain values need no pickle: None, bool, int of 64 bits, float, str, bytes, NumPy's ordinary
// arrays of numbers, and tuples, lists and dicts of these in which nothing mutable or large comes
// twice.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "server/lane/pipe.h"

namespace treadle::lane {

namespace py = pybind11;

// Owns a new reference from the C API, or throws the error that a null one stands for.
inline py::object Own(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// Once, in the module that uses the rest.
void DefineAttachmentType(py::module_& module);

// None unless it is plain.
std::optional<Body> EncodePlain(py::handle value);
// A pickle and its out-of-band buffers, each of which has contiguous bytes.
Body EncodePickle(const py::list& parts);

bool IsPickle(const Body& body);
// The value, or a pickle's list of parts. The first time that a received attachment is decoded,
// arrays and parts are views of it; and those can be written, which nobody else sees. Throws
// ProtocolError too.
py::object Decode(const Body& body);

}  // namespace treadle::lane
