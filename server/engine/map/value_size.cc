#include "server/engine/map/value_size.h"

#include <algorithm>
#include <span>
#include <string_view>

#include "server/engine/map/plain_data.h"
#include "server/engine/mapreduce/weight.h"

namespace treadle::engine {
namespace {

// A view's own size leaves out what it shows.
size_t BufferBytes(PyObject* object) {
  Py_buffer view;
  if (PyObject_CheckBuffer(object) == 0) return 0;
  if (PyObject_GetBuffer(object, &view, PyBUF_STRIDES) != 0) {
    PyErr_Clear();
    return 0;
  }
  const size_t bytes = view.len;
  PyBuffer_Release(&view);
  return bytes;
}

}  // namespace

size_t BatchSize::Count(PyObject* value, bool alone, int depth) {
  constexpr size_t kLeast = 8;
  constexpr size_t kLarge = 1024;
  constexpr size_t kSharedDiscount = 16;
  const bool is_unique = PyUnstable_Object_IsUniquelyReferenced(value) != 0;
  if (!is_unique && !large_.empty() && large_.contains(value)) return kLeast;
  const size_t bytes = kLeast + CountContents(value, alone && is_unique, depth);
  if (is_unique || bytes < kLarge) return bytes;
  large_.insert(value);
  return alone ? bytes / kSharedDiscount : bytes;
}

// Unless it is `alone`, another thread may be changing it.
size_t BatchSize::CountContents(PyObject* value, bool alone, int depth) {
  constexpr int kDeepest = 8;
  if (PyLong_CheckExact(value)) {
    if (PyUnstable_Long_IsCompact(reinterpret_cast<PyLongObject*>(value)) != 0) return 0;
    return std::max<Py_ssize_t>(PyLong_AsNativeBytes(value, nullptr, 0, -1), 0);
  }
  if (PyUnicode_Check(value)) return PyUnicode_GET_LENGTH(value);
  if (PyBytes_Check(value)) return PyBytes_GET_SIZE(value);
  if (IsScalar(value) || depth == kDeepest) return 0;
  size_t bytes = 0;
  if (PyTuple_Check(value) || (alone && PyList_CheckExact(value))) {
    for (PyObject* member :
         std::span(PySequence_Fast_ITEMS(value), PySequence_Fast_GET_SIZE(value))) {
      bytes += Count(member, alone, depth + 1);
    }
    return bytes;
  }
  if (alone && PyDict_CheckExact(value)) {
    PyObject* key = nullptr;
    PyObject* member = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(value, &at, &key, &member) != 0;) {
      bytes += Count(key, alone, depth + 1) + Count(member, alone, depth + 1);
    }
    return bytes;
  }
  if (const size_t shown = BufferBytes(value)) return shown;
  const std::string_view name = Py_TYPE(value)->tp_name;
  if (name.starts_with("datetime.") || name == "decimal.Decimal") return 0;
  if (name == "Snapshot") {  // Of treadle._pickling. Its other fields are shared.
    const py::object data = py::getattr(value, "data", py::none());
    if (PyBytes_Check(data.ptr())) return PyBytes_GET_SIZE(data.ptr());
  }
  return static_cast<size_t>(Weigh(value, /*our_references=*/Py_REFCNT(value)));
}

}  // namespace treadle::engine
