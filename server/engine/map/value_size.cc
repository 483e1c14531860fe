#include "server/engine/map/value_size.h"

#include <algorithm>
#include <span>
#include <string_view>

#include "server/engine/map/plain_data.h"

namespace treadle::engine {
namespace {

constexpr size_t kMembersSampled = 4;
constexpr int kMaxWeighedDepth = 3;

double WeighAt(py::handle object, Py_ssize_t our_references, int depth);

// That of all a container's members, judged by the first few.
double WeighMembers(const py::object& members, int depth) {
  double sum = 0;
  size_t seen = 0;
  for (const py::handle member : members) {
    sum += WeighAt(member, 1, depth + 1);
    if (++seen == kMembersSampled) break;
  }
  return seen == 0 ? 0 : sum * static_cast<double>(py::len(members)) / static_cast<double>(seen);
}

double WeighSlots(PyObject* object, int depth) {
  double sum = 0;
  for (PyMemberDef* slot = Py_TYPE(object)->tp_members; slot != nullptr && slot->name != nullptr;
       ++slot) {
    if (slot->type != Py_T_OBJECT_EX) continue;
    const py::object member = Steal(PyMember_GetOne(reinterpret_cast<const char*>(object), slot));
    if (member) sum += WeighAt(member, 1, depth + 1);
    PyErr_Clear();  // The slot may be empty.
  }
  return sum;
}

double WeighAt(py::handle object, Py_ssize_t our_references, int depth) {
  PyObject* it = object.ptr();
  if (PyUnstable_IsImmortal(it) != 0 || PyType_Check(it) || PyModule_Check(it)) return 0;
  const auto owners = static_cast<double>(std::max<Py_ssize_t>(1, Py_REFCNT(it) - our_references));
  auto bytes = py::handle(PySys_GetObject("getsizeof"))(object).cast<double>();
  if (depth == kMaxWeighedDepth) return bytes / owners;
  if (PyList_Check(it) || PyTuple_Check(it) || PyAnySet_Check(it) || PyDict_Check(it)) {
    bytes += WeighMembers(Borrow(object), depth);
    if (PyDict_Check(it)) bytes += WeighMembers(object.attr("values")(), depth);
  } else if (Py_TYPE(it)->tp_dictoffset != 0) {
    bytes += WeighAt(Own(PyObject_GenericGetDict(it, nullptr)), 1, depth + 1);
  } else if (PyType_HasFeature(Py_TYPE(it), Py_TPFLAGS_HEAPTYPE) != 0) {
    bytes += WeighSlots(it, depth);
  }
  return bytes / owners;
}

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

double Weigh(py::handle object, Py_ssize_t our_references) try {
  return WeighAt(object, our_references, /*depth=*/0);
} catch (const py::error_already_set& error) {
  // Its own __sizeof__ or __iter__ has failed, which is no fault of the job's.
  if (!error.matches(PyExc_Exception)) throw;
  return 64;
}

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
  if (PyTuple_Check(value) || (alone && IsPlainContainer(value))) {
    size_t bytes = 0;
    AllMembers(value, [&](PyObject* it) { return bytes += Count(it, alone, depth + 1), true; });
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
