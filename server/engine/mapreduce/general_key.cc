#include "server/engine/mapreduce/general_key.h"

#include <cmath>

#include "absl/cleanup/cleanup.h"

namespace treadle::engine {
namespace {

bool IsNan(PyObject* key) {
  if (PyFloat_Check(key)) return std::isnan(PyFloat_AS_DOUBLE(key));
  if (PyLong_Check(key) || PyNumber_Check(key) == 0) return false;
  // NumPy's and Decimal's NaNs are known only by being unequal to themselves.
  return Own(PyObject_RichCompare(key, key, Py_NE)).equal(py::bool_(true));
}

// Null if it has no NaN.
py::object WithOneNan(PyObject* key) {
  if (!PyTuple_Check(key)) return IsNan(key) ? kPairs.Get("NAN_KEY") : py::object();
  if (Py_EnterRecursiveCall(" in a key") != 0) throw py::error_already_set();
  const absl::Cleanup leave = Py_LeaveRecursiveCall;
  py::object fields;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); ++i) {
    const py::object replacement = WithOneNan(PyTuple_GET_ITEM(key, i));
    if (!replacement) continue;
    if (!fields) fields = py::list(Own(PyTuple_GetSlice(key, 0, PyTuple_GET_SIZE(key))));
    fields[py::int_(i)] = replacement;
  }
  return fields ? py::tuple(fields) : fields;
}

}  // namespace

GeneralKey GeneralKey::Of(py::object key) {
  py::object lookup = WithOneNan(key.ptr());
  if (!lookup) lookup = key;
  const uint64_t hash = Hash(lookup);
  return {.first = std::move(key), .lookup = std::move(lookup), .hash = hash};
}

uint64_t GeneralKey::Hash(py::handle key) {
  // Both steps can be undone, so hashes that differ stay different. The factor is the fraction of
  // the golden ratio.
  const uint64_t product = static_cast<uint64_t>(py::hash(key)) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 32);
}

bool GeneralKey::Matches(uint64_t other_hash, py::handle other) const {
  if (hash != other_hash) return false;
  const int equal = PyObject_RichCompareBool(lookup.ptr(), other.ptr(), Py_EQ);
  if (equal < 0) throw py::error_already_set();
  return equal != 0;
}

}  // namespace treadle::engine
