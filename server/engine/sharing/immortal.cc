#define Py_BUILD_CORE_MODULE  // NOLINT(readability-identifier-naming)
#include "server/engine/sharing/immortal.h"

#include <internal/pycore_object.h>
#include <internal/pycore_object_deferred.h>

#include <atomic>

static_assert(PY_MAJOR_VERSION == 3 && PY_MINOR_VERSION == 14 && Py_GIL_DISABLED == 1);

namespace treadle::engine {
namespace {

// More references than can exist, so that those which go uncounted never bring the count to zero.
constexpr Py_ssize_t kSurplus = Py_ssize_t{1} << (40 + _Py_REF_SHARED_SHIFT);

}  // namespace

// CPython's own _Py_SetImmortal is only for an object that no other thread can see.
void MakeImmortal(PyObject* object) {
  if (_Py_IsImmortal(object)) return;
  // The collector expects this call's offset in the count of a tracked object that has the bit.
  PyUnstable_Object_EnableDeferredRefcount(object);

  const std::atomic_ref shared(object->ob_ref_shared);
  Py_ssize_t count = shared.load();
  // Marked as merged, or the collector would overwrite the local count once the owner has ended.
  do {
    // Its owner is about to merge the two counts.
    if ((count & _Py_REF_SHARED_FLAG_MASK) == _Py_REF_QUEUED) return;
  } while (!shared.compare_exchange_weak(count, (count + kSurplus) | _Py_REF_MERGED));
  std::atomic_ref(object->ob_ref_local).store(_Py_IMMORTAL_REFCNT_LOCAL);

  // The interpreter specializes its loads only for objects with this bit.
  if (PyObject_GC_IsTracked(object) == 0) {
    std::atomic_ref(object->ob_gc_bits).fetch_or(_PyGC_BITS_DEFERRED);
  }
}

bool IsDeferred(PyObject* object) { return _PyObject_HasDeferredRefcount(object) != 0; }

void SkipFinalizer(PyObject* object) {
  if (PyObject_IS_GC(object) != 0) _PyGC_SET_FINALIZED(object);
}

bool HasWeakReferences(PyObject* object) {
  return Py_TYPE(object)->tp_weaklistoffset != 0 &&
         std::atomic_ref(*_PyObject_GET_WEAKREFS_LISTPTR_FROM_OFFSET(object)).load() != nullptr;
}

std::vector<py::object> AttributeValues(PyObject* instance) {
  std::vector<py::object> values;
  const PyTypeObject* type = Py_TYPE(instance);
  if (type->tp_dictoffset == 0) return values;

  bool has_dict = true;
  if ((type->tp_flags & Py_TPFLAGS_MANAGED_DICT) != 0) {
    // The instance's lock guards its values until it has a dict.
    Py_BEGIN_CRITICAL_SECTION(instance);
    has_dict = _PyObject_GetManagedDict(instance) != nullptr;
    const visitproc keep = [](PyObject* value, void* kept) noexcept {
      static_cast<std::vector<py::object>*>(kept)->push_back(Borrow(value));
      return 0;
    };
    if (!has_dict) PyObject_VisitManagedDict(instance, keep, &values);
    Py_END_CRITICAL_SECTION();
  }
  if (has_dict) {
    const py::object dict = Own(PyObject_GenericGetDict(instance, nullptr));
    for (const py::handle value : Own(PyDict_Values(dict.ptr()))) {
      values.push_back(Borrow(value));
    }
  }
  return values;
}

}  // namespace treadle::engine
