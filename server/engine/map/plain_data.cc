#include "server/engine/map/plain_data.h"

#include <algorithm>
#include <span>
#include <string_view>

namespace treadle::engine {

bool IsUnsharedPlainData(PyObject* value, bool alone, int depth) {
  constexpr int kMaxDepth = 8;
  if (IsScalar(value)) return true;
  if (depth == kMaxDepth) return false;
  alone = alone && PyUnstable_Object_IsUniquelyReferenced(value) != 0;
  const auto is_unshared = [&](PyObject* member) {
    return IsUnsharedPlainData(member, alone, depth + 1);
  };
  if (PyTuple_CheckExact(value) || (alone && PyList_CheckExact(value))) {
    return std::ranges::all_of(
        std::span(PySequence_Fast_ITEMS(value), PySequence_Fast_GET_SIZE(value)), is_unshared);
  }
  if (alone && PyDict_CheckExact(value)) {
    PyObject* key = nullptr;
    PyObject* member = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(value, &at, &key, &member) != 0;) {
      if (!is_unshared(key) || !is_unshared(member)) return false;
    }
    return true;
  }
  const std::string_view name = Py_TYPE(value)->tp_name;
  return name == "decimal.Decimal" || name == "datetime.date" || name == "datetime.datetime" ||
         name == "datetime.timedelta";
}

}  // namespace treadle::engine
