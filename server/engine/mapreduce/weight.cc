#include "server/engine/mapreduce/weight.h"

namespace treadle::engine {
namespace {

constexpr int kSamples = 8;
constexpr size_t kMembersSampled = 4;
constexpr int kMaxDepth = 3;

double Weigh(py::handle object, Py_ssize_t our_references, int depth);

// That of all a container's members, judged by the first few.
double WeighMembers(const py::object& members, int depth) {
  double sum = 0;
  size_t seen = 0;
  for (const py::handle member : members) {
    sum += Weigh(member, 1, depth + 1);
    if (++seen == kMembersSampled) break;
  }
  return seen == 0 ? 0 : sum * static_cast<double>(py::len(members)) / static_cast<double>(seen);
}

double WeighSlots(PyObject* object, int depth) {
  double sum = 0;
  for (PyMemberDef* slot = Py_TYPE(object)->tp_members; slot != nullptr && slot->name != nullptr;
       ++slot) {
    if (slot->type != Py_T_OBJECT_EX) continue;
    const auto member = py::reinterpret_steal<py::object>(
        PyMember_GetOne(reinterpret_cast<const char*>(object), slot));
    if (member) sum += Weigh(member, 1, depth + 1);
    PyErr_Clear();  // The slot may be empty.
  }
  return sum;
}

double Weigh(py::handle object, Py_ssize_t our_references, int depth) {
  PyObject* it = object.ptr();
  if (PyUnstable_IsImmortal(it) != 0 || PyType_Check(it) || PyModule_Check(it)) return 0;
  const auto owners = static_cast<double>(std::max<Py_ssize_t>(1, Py_REFCNT(it) - our_references));
  auto bytes = py::handle(PySys_GetObject("getsizeof"))(object).cast<double>();
  if (depth == kMaxDepth) return bytes / owners;
  if (PyList_Check(it) || PyTuple_Check(it) || PyAnySet_Check(it) || PyDict_Check(it)) {
    bytes += WeighMembers(py::reinterpret_borrow<py::object>(object), depth);
    if (PyDict_Check(it)) bytes += WeighMembers(object.attr("values")(), depth);
  } else if (Py_TYPE(it)->tp_dictoffset != 0) {
    bytes += Weigh(Own(PyObject_GenericGetDict(it, nullptr)), 1, depth + 1);
  } else if (PyType_HasFeature(Py_TYPE(it), Py_TPFLAGS_HEAPTYPE) != 0) {
    bytes += WeighSlots(it, depth);
  }
  return bytes / owners;
}

double WeighObject(const Runs& runs, size_t index) {
  for (const auto* side : {&runs.plain, &runs.general}) {
    for (const Run& run : *side) {
      if (index < run.values.size()) {
        const py::object& object = run.values[index].object;
        return object ? engine::Weigh(object) : 0;
      }
      index -= run.values.size();
      // Its lookup and its alias may refer to a key too.
      if (index < run.keys.size()) return engine::Weigh(run.keys[index].first, 2);
      index -= run.keys.size();
    }
  }
  return 0;
}

}  // namespace

double Weigh(py::handle object, Py_ssize_t our_references) try {
  return Weigh(object, our_references, /*depth=*/0);
} catch (const py::error_already_set& error) {
  // Its own __sizeof__ or __iter__ has failed, which is no fault of the job's.
  if (!error.matches(PyExc_Exception)) throw;
  return 64;
}

ObjectCount CountObjects(const Runs& runs) {
  ObjectCount count;
  for (const auto* side : {&runs.plain, &runs.general}) {
    for (const Run& run : *side) {
      count.all += run.values.size() + run.keys.size();
      count.unpacked += run.values.size() + run.keys.size() - run.packed_count;
    }
  }
  return count;
}

double SampleWeight(const Runs& runs, std::minstd_rand& random) {
  std::uniform_int_distribution<size_t> any(0, CountObjects(runs).all - 1);
  double sum = 0;
  for (int i = 0; i < kSamples; ++i) sum += WeighObject(runs, any(random));
  return sum / kSamples;
}

}  // namespace treadle::engine
