// Python's built-in data, which can be read without running any Python.
#pragma once

#include <algorithm>
#include <span>

#include "server/engine/core/python.h"

namespace treadle::engine {

inline bool IsScalar(PyObject* value) {
  return PyLong_CheckExact(value) || PyUnicode_CheckExact(value) || PyFloat_CheckExact(value) ||
         PyBytes_CheckExact(value) || PyBool_Check(value) || value == Py_None;
}

inline bool IsPlainContainer(PyObject* it) {
  return PyList_CheckExact(it) || PyDict_CheckExact(it);
}

// Whether `test` holds for all that is in a tuple, a list or a dict, which nobody may be changing.
template <typename Test>
bool AllMembers(PyObject* container, const Test& test) {
  if (!PyDict_CheckExact(container)) {
    return std::ranges::all_of(
        std::span(PySequence_Fast_ITEMS(container), PySequence_Fast_GET_SIZE(container)), test);
  }
  PyObject* key = nullptr;
  PyObject* member = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(container, &at, &key, &member) != 0;) {
    if (!test(key) || !test(member)) return false;
  }
  return true;
}

// Whether it is plain data, and all that is mutable in it is held by the caller alone. `alone` says
// that of what holds it. Such a value needs no copy, and pickles the same at any later time. The
// wider test of mapreduce/copies.h runs Python, and promises only the first.
inline bool IsUnsharedPlainData(PyObject* value, bool alone, int depth = 0) {
  constexpr int kMaxDepth = 8;
  if (IsScalar(value)) return true;
  if (depth == kMaxDepth) return false;
  alone = alone && PyUnstable_Object_IsUniquelyReferenced(value) != 0;
  if (PyTuple_CheckExact(value) || (alone && IsPlainContainer(value))) {
    return AllMembers(value,
                      [&](PyObject* it) { return IsUnsharedPlainData(it, alone, depth + 1); });
  }
  const std::string_view name = Py_TYPE(value)->tp_name;
  return name == "decimal.Decimal" || name == "datetime.date" || name == "datetime.datetime" ||
         name == "datetime.timedelta";
}

}  // namespace treadle::engine
