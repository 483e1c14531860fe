#include "server/engine/mapreduce/copies.h"

#include <pybind11/numpy.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/engine/map/plain_data.h"

namespace treadle::engine {
namespace {

const PythonModule kCopies("treadle_engine.mapreduce.copies");

// How a type's instances are copied. See treadle_engine.mapreduce.copies.TypeKind.
enum class TypeKind : uint8_t {
  kConstant,
  kOpaque,
  kTuple,
  kFrozen,
  kContainer,
  kInstance,
  kArray,
  kOther
};

TypeKind TypeKindOf(PyObject* object) {
  if (IsScalar(object)) return TypeKind::kConstant;
  PyTypeObject* type = Py_TYPE(object);
  if (type == &PyTuple_Type) return TypeKind::kTuple;
  if (type == &PyList_Type || type == &PyDict_Type || type == &PySet_Type) {
    return TypeKind::kContainer;
  }
  // Python gives a class a new version whenever it changes, and never uses one twice. Zero is none.
  thread_local std::array<std::pair<uint32_t, TypeKind>, 127> known;
  const std::atomic_ref tag(type->tp_version_tag);
  if (tag.load() == 0) PyUnstable_Type_AssignVersionTag(type);
  const uint32_t version = tag.load();
  auto& entry = known[version % known.size()];
  if (version == 0 || entry.first != version) {
    const py::object number = kCopies.Call("type_kind_of", py::type::handle_of(object));
    entry = {version, static_cast<TypeKind>(number.cast<int>())};
  }
  return entry.second;
}

// Whether `test` holds for all that the object refers to. No other thread may be changing it.
template <typename Test>
bool AllReferents(PyObject* object, const Test& test) {
  if (PyObject_IS_GC(object) == 0) return true;
  struct Visit {
    const Test& test;
    std::exception_ptr thrown;
  } visit{test, nullptr};
  const visitproc each = [](PyObject* referent, void* argument) noexcept {
    auto& it = *static_cast<Visit*>(argument);
    try {
      return it.test(referent) ? 0 : 1;
    } catch (const std::exception&) {
      it.thrown = std::current_exception();
      return 1;
    }
  };
  const bool all = Py_TYPE(object)->tp_traverse(object, each, &visit) == 0;
  if (visit.thrown) std::rethrow_exception(visit.thrown);
  return all;
}

enum class Thoroughness : uint8_t {
  kFull,
  kSample,    // Of the first members at each level.
  kEvidence,  // An object whose insides cannot be judged counts as the caller's own.
};

// Whether all that is mutable in it is held by the caller alone.
bool IsUnshared(PyObject* value, bool alone, Thoroughness thoroughness, int depth = 0) {
  constexpr int kMaxDepth = 16;
  // A tuple that is shared may be reached in very many ways.
  constexpr int kSharedTupleDepth = kMaxDepth - 4;
  constexpr size_t kSampledAtTop = 32;
  const TypeKind type_kind = TypeKindOf(value);
  if (type_kind <= TypeKind::kOpaque) return true;
  alone = alone && Py_REFCNT(value) == 1;
  if (!alone && type_kind > TypeKind::kFrozen) return false;
  if (type_kind >= TypeKind::kArray && thoroughness == Thoroughness::kEvidence) return true;
  if (type_kind == TypeKind::kArray) {
    const auto array = py::reinterpret_borrow<py::array>(value);
    const char kind = array.dtype().kind();
    if (array.base() || kind == 'O') return false;
    return kind != 'V' || !array.dtype().attr("hasobject").cast<bool>();
  }
  if (type_kind == TypeKind::kOther && PyObject_IS_GC(value) == 0) return false;
  if (depth == kMaxDepth) return thoroughness != Thoroughness::kFull;
  const bool samples = thoroughness == Thoroughness::kSample;
  size_t left = samples ? kSampledAtTop >> (2 * depth) : SIZE_MAX;
  const int below = (alone || samples ? depth : std::max(depth, kSharedTupleDepth)) + 1;
  bool is_own = true;
  const auto look_at = [&](PyObject* member) {
    if (left-- == 0) return false;
    is_own = IsScalar(member) || IsUnshared(member, alone, thoroughness, below);
    return is_own;
  };
  if (!alone && type_kind == TypeKind::kFrozen && Py_TYPE(value)->tp_dictoffset != 0) {
    // Another thread may be adding a cached property.
    const py::object members =
        Own(PyDict_Values(Own(PyObject_GenericGetDict(value, nullptr)).ptr()));
    AllReferents(members.ptr(), look_at);
  } else {
    AllReferents(value, look_at);
  }
  return is_own;
}

// Copies one value, with its aliases and cycles. A set's members and a dict's keys stay the same.
class DeepCopy {
 public:
  py::object Of(py::handle value) {
    const TypeKind type_kind = TypeKindOf(value.ptr());
    if (type_kind <= TypeKind::kOpaque) return Borrow(value);
    if (const auto found = copies_.find(value.ptr()); found != copies_.end()) {
      return found->second.copy;
    }
    if (Py_EnterRecursiveCall(" while copying a value") != 0) throw py::error_already_set();
    const absl::Cleanup leave = Py_LeaveRecursiveCall;
    if (type_kind == TypeKind::kTuple) return OfTuple(value);
    if (type_kind == TypeKind::kFrozen &&
        IsUnshared(value.ptr(), /*alone=*/false, Thoroughness::kFull)) {
      return Borrow(value);
    }
    if (type_kind == TypeKind::kInstance) return OfInstance(value);
    if (type_kind != TypeKind::kContainer) return OfOther(value);
    if (PySet_CheckExact(value.ptr())) return Note(value, Own(PySet_New(value.ptr())));
    if (PyDict_CheckExact(value.ptr())) return OfDict(value);
    py::object list = Note(value, Own(PyList_GetSlice(value.ptr(), 0, PY_SSIZE_T_MAX)));
    ReplaceMembers(list);
    return list;
  }

 private:
  struct Entry {
    py::object original;  // So that no other gets its address.
    py::object copy;
  };

  // In a cycle, an object may have been copied while its members were. That copy stands.
  py::object Note(py::handle original, py::object copy) {
    Entry entry{Borrow(original), std::move(copy)};
    return copies_.try_emplace(original.ptr(), std::move(entry)).first->second.copy;
  }

  // Returns whether any has been replaced.
  bool ReplaceMembers(py::handle list) {
    bool any = false;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list.ptr()); ++i) {
      PyObject* member = PyList_GET_ITEM(list.ptr(), i);
      if (IsScalar(member)) continue;
      py::object copy = Of(member);
      any |= copy.ptr() != member;
      PyList_SetItem(list.ptr(), i, copy.release().ptr());
    }
    return any;
  }

  py::object OfTuple(py::handle value) {
    const py::list members;
    for (const py::handle member : py::reinterpret_borrow<py::tuple>(value)) {
      if (PyList_Append(members.ptr(), member.ptr()) != 0) throw py::error_already_set();
    }
    if (!ReplaceMembers(members)) return Note(value, Borrow(value));
    if (PyTuple_CheckExact(value.ptr())) return Note(value, py::tuple(members));
    const py::handle tuple(reinterpret_cast<PyObject*>(&PyTuple_Type));
    return Note(value, tuple.attr("__new__")(py::type::handle_of(value), members));
  }

  py::object OfDict(py::handle value) {
    py::object dict = Note(value, Own(PyDict_Copy(value.ptr())));
    PyObject* key = nullptr;
    PyObject* member = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(dict.ptr(), &at, &key, &member) != 0;) {
      if (!IsScalar(member)) dict[key] = Of(member);
    }
    return dict;
  }

  py::object OfInstance(py::handle value) {
    py::object copy = Note(
        value, Own(PyBaseObject_Type.tp_new(Py_TYPE(value.ptr()), py::tuple().ptr(), nullptr)));
    const py::object attributes = Of(Own(PyObject_GenericGetDict(value.ptr(), nullptr)));
    if (PyObject_GenericSetDict(copy.ptr(), attributes.ptr(), nullptr) != 0) {
      throw py::error_already_set();
    }
    return copy;
  }

  py::object OfOther(py::handle value) {
    const py::object recipe = kCopies.Call("take_apart", value);
    const auto part = [&recipe](int index) { return PyTuple_GET_ITEM(recipe.ptr(), index); };
    if (part(0) == Py_None) return Note(value, Borrow(part(1)));
    py::object copy = Note(value, Own(PyObject_CallObject(part(0), Of(part(1)).ptr())));
    if (part(2) != Py_None) kCopies.Call("fill_copy", copy, Of(part(2)));
    return copy;
  }

  absl::flat_hash_map<PyObject*, Entry> copies_;
};

bool FindIdentity(PyObject* part, absl::flat_hash_set<PyObject*>& seen, int depth) {
  constexpr int kMaxDepth = 32;
  const TypeKind type_kind = TypeKindOf(part);
  if (type_kind == TypeKind::kConstant) return false;
  if (Py_TYPE(part)->tp_richcompare == PyBaseObject_Type.tp_richcompare) return true;
  if (depth == kMaxDepth) return true;
  if (depth > 1 && !seen.insert(part).second) return false;
  return !AllReferents(part, [&](PyObject* it) { return !FindIdentity(it, seen, depth + 1); });
}

}  // namespace

py::object CopyIfShared(py::handle value, bool alone) {
  if (IsUnshared(value.ptr(), alone, Thoroughness::kFull)) return Borrow(value);
  return DeepCopy().Of(value);
}

py::object CopyPartialIfShared(py::object value) {
  if (IsUnshared(value.ptr(), /*alone=*/true, Thoroughness::kSample)) return value;
  return DeepCopy().Of(value);
}

std::optional<std::vector<size_t>> HeldElsewhere(const py::list& values) {
  std::optional<std::vector<size_t>> places;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(values.ptr()); ++i) {
    PyObject* value = PyList_GET_ITEM(values.ptr(), i);
    if (IsUnshared(value, /*alone=*/false, Thoroughness::kFull)) continue;
    if (!places) places.emplace();
    if (!IsUnshared(value, /*alone=*/true, Thoroughness::kEvidence)) places->push_back(i);
  }
  return places;
}

bool HasIdentity(py::handle key) {
  absl::flat_hash_set<PyObject*> seen;
  return FindIdentity(key.ptr(), seen, /*depth=*/0);
}

}  // namespace treadle::engine
