#include "server/engine/sharing/sharing_plan.h"

#include <opcode_ids.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "server/engine/core/stop.h"
#include "server/engine/sharing/immortal.h"

namespace treadle::engine {
namespace {

constexpr int kMaxSharedDepth = 12;
constexpr uint64_t kVisitsBetweenPauses = 32;
constexpr Py_ssize_t kMaxSharedValueBytes = 4096;
// A root with more objects than the first is data. If it is a flat lookup table with no more
// entries than the second, its own count is still deferred.
constexpr Py_ssize_t kMaxObjectsOfRoot = 1 << 16;
constexpr Py_ssize_t kMaxTableEntries = 1 << 21;

// Native types go by name, since most of their modules may never be imported.
constexpr auto kValueTypes = std::to_array<std::string_view>(
    {"str", "bytes", "int", "float", "complex", "range", "object", "re.Pattern", "decimal.Decimal",
     "datetime.date", "datetime.datetime", "datetime.time", "datetime.timedelta",
     "datetime.timezone", "_struct.Struct", "collections._tuplegetter"});
// These keep their class.
constexpr auto kDescriptorTypes = std::to_array<std::string_view>(
    {"method_descriptor", "classmethod_descriptor", "getset_descriptor", "member_descriptor",
     "wrapper_descriptor"});
// These show what they hold as members.
constexpr auto kWrapperTypes = std::to_array<std::string_view>(
    {"staticmethod", "classmethod", "property", "method", "functools.partial", "_json.Scanner"});

bool IsAmong(const PyTypeObject* type, const auto& names) {
  // A class statement can use any name, but leaves this field empty.
  const bool is_native = (type->tp_flags & Py_TPFLAGS_HEAPTYPE) == 0 ||
                         reinterpret_cast<const PyHeapTypeObject*>(type)->_ht_tpname != nullptr;
  return is_native && std::ranges::find(names, std::string_view(type->tp_name)) != names.end();
}

// Roughly, and without what it refers to.
Py_ssize_t OwnBytes(PyObject* object) {
  const Py_ssize_t base = Py_TYPE(object)->tp_basicsize;
  if (PyUnicode_Check(object))
    return base + (PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object));
  if (PyLong_Check(object)) return base + PyLong_AsNativeBytes(object, nullptr, 0, -1);
  if (PyBytes_Check(object) || PyTuple_Check(object)) {
    return base + (Py_SIZE(object) * Py_TYPE(object)->tp_itemsize);
  }
  return base;
}

bool IsContainer(PyObject* object) {
  return PyDict_Check(object) || PyList_Check(object) || PyTuple_Check(object) ||
         PyAnySet_Check(object);
}

Py_ssize_t CountItems(PyObject* container) {
  if (PyDict_Check(container)) return PyDict_Size(container);
  return PyAnySet_Check(container) ? PySet_Size(container) : Py_SIZE(container);
}

// For a dict, its keys and its values.
py::object CopyItems(PyObject* container) {
  if (PyTuple_Check(container)) return Own(PyTuple_GetSlice(container, 0, PY_SSIZE_T_MAX));
  if (PyList_Check(container)) return Own(PyList_GetSlice(container, 0, PY_SSIZE_T_MAX));
  if (PyAnySet_Check(container)) return Own(PySequence_List(container));
  py::object items = Own(PyDict_Keys(container));
  if (PyList_Extend(items.ptr(), Own(PyDict_Values(container)).ptr()) < 0) {
    throw py::error_already_set();
  }
  return items;
}

bool IsFlatTable(PyObject* object) {
  if (!PyDict_CheckExact(object) && !PyAnySet_CheckExact(object)) return false;
  if (CountItems(object) > kMaxTableEntries) return false;
  for (const py::handle item : CopyItems(object)) {
    if (PyUnstable_IsImmortal(item.ptr()) != 0) continue;
    if (!IsAmong(Py_TYPE(item.ptr()), kValueTypes) || OwnBytes(item.ptr()) > kMaxSharedValueBytes) {
      return false;
    }
  }
  return true;
}

bool IsEnumMember(PyObject* object) {
  for (const PyTypeObject* type = Py_TYPE(Py_TYPE(object)); type != nullptr; type = type->tp_base) {
    if (std::string_view(type->tp_name) == "EnumType") return true;
  }
  return false;
}

py::dict ClassAttributes(PyObject* type) {
  return Own(PyDict_Copy(Own(PyType_GetDict(reinterpret_cast<PyTypeObject*>(type))).ptr()));
}

std::string ModuleNameOf(PyObject* type) {
  const py::object attributes = Own(PyType_GetDict(reinterpret_cast<PyTypeObject*>(type)));
  return NameAsBytes(attributes.attr("get")("__module__"));
}

}  // namespace

std::string NameAsBytes(py::handle name) {
  const char* text = PyUnicode_AsUTF8(name.ptr());
  if (text == nullptr) PyErr_Clear();
  return text == nullptr ? "" : text;
}

bool HasFinalizer(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  // Every class is weakly referred to by its bases.
  if (PyType_Check(object) || PyModule_Check(object)) return false;
  return type->tp_finalize != nullptr || type->tp_del != nullptr || HasWeakReferences(object);
}

SharingPlan::SharingPlan(const PermanentModules& permanent)
    : permanent_(permanent),
      python_traverse_(reinterpret_cast<PyTypeObject*>(InterruptedType().ptr())->tp_traverse) {}

bool SharingPlan::IsWrittenInPython(const PyTypeObject* type) const {
  return type->tp_traverse == python_traverse_;
}

void SharingPlan::AddModule(py::handle module, bool is_standard) {
  PyObject* globals = PyModule_GetDict(module.ptr());
  const bool is_permanent = permanent_.namespaces.contains(globals);
  absl::flat_hash_set<const PyObject*> mutable_names;
  for (const auto [name, value] : py::dict(Own(PyDict_Copy(globals)))) {
    limit_ = Limit::kValues;
    const Content content = VisitRoot(value.ptr());
    Entry* entry = Find(value.ptr());
    if (entry == nullptr) continue;
    if (is_standard && content == Content::kMutable) {
      // Such as json's encoder. Native code counts references even to a deferred object.
      entry->action = IsContainer(value.ptr()) ? Action::kDefer : Action::kMakeImmortal;
    }
    if (content != Content::kConstant) mutable_names.insert(name.ptr());
  }
  VisitNotedClasses();
  SpareAssigned(mutable_names);
  if (!is_permanent) return;
  // An import statement takes a reference to it.
  Add(py::handle(globals).attr("get")("__spec__"), Action::kMakeImmortal);
}

void SharingPlan::AddNativeClass(py::handle type) { VisitClass(type.ptr(), Limit::kDefinitions); }

void SharingPlan::AddTemporaryClass(py::handle type) { VisitClass(type.ptr(), Limit::kNothing); }

bool SharingPlan::AddSelfContainedClass(py::handle type) {
  // Any other class is likely to be a place for the job's state.
  const py::dict attributes = ClassAttributes(type.ptr());
  const auto has = [&](const char* name) { return attributes.contains(name); };
  if (!has("_fields") && !has("_member_map_") && !has("__dataclass_fields__")) return false;
  self_contained_ = type.ptr();
  NoteClass(reinterpret_cast<PyObject*>(Py_TYPE(type.ptr())));
  for (const py::handle base : type.attr("__bases__")) NoteClass(base.ptr());
  if (!VisitClass(type.ptr(), Limit::kDefinitions)) return false;
  for (const auto [key, value] : attributes) {
    const std::string name = NameAsBytes(key);
    const bool is_generated =
        name == "_field_defaults" || (name.starts_with('_') && name.ends_with('_'));
    const Entry* entry = Find(value.ptr());
    if (!is_generated && entry != nullptr && entry->content != Content::kConstant) return false;
  }
  // What is generated for a dataclass has the globals of the engine's own __main__, or none.
  const py::object main = py::module_::import("__main__").attr("__dict__");
  const auto is_kept_anyway = [&](const auto& code_and_globals) {
    const py::object& globals = code_and_globals.second;
    return globals.is(main) || !globals.contains("__name__") ||
           permanent_.namespaces.contains(globals.ptr()) ||
           NameAsBytes(globals.attr("get")("__name__")).starts_with("namedtuple_");
  };
  return classes_to_visit_.empty() && !saw_unknown_callable_ &&
         std::ranges::all_of(code_and_globals_, is_kept_anyway);
}

std::vector<PyObject*> SharingPlan::Apply(int64_t& budget) {
  std::vector<PyObject*> immortal;
  for (const Entry& entry : entries_) {
    PyObject* object = entry.object.ptr();
    if (entry.action == Action::kMakeImmortal && budget > 0) {
      budget -= OwnBytes(object);
      MakeImmortal(object);
      // Kept alive, since MakeImmortal may have to be repeated.
      immortal.push_back(Py_NewRef(object));
    } else if (entry.action != Action::kNone && !PyTuple_CheckExact(object)) {
      // Not a tuple, which the collector may stop tracking, and then would never free.
      PyUnstable_Object_EnableDeferredRefcount(object);
    }
  }
  return immortal;
}

SharingPlan::Content SharingPlan::VisitRoot(PyObject* object) {
  const size_t before = entries_.size();
  depth_ = 0;
  visits_left_ = kMaxObjectsOfRoot;
  const Content content = Visit(object);
  if (visits_left_ >= 0) return content;
  Truncate(before);
  if (HasFinalizer(object) || !IsFlatTable(object)) return Content::kResource;
  Add(Borrow(object), Action::kDefer);
  return Content::kResource;
}

SharingPlan::Content SharingPlan::Visit(PyObject* object) {
  if (++visits_ % kVisitsBetweenPauses == 0) PassSafepoint();
  if (PyType_Check(object)) return NoteClass(object);
  if (PyUnstable_IsImmortal(object) != 0) return Content::kConstant;
  if (const Entry* seen = Find(object)) return seen->content;
  if (HasFinalizer(object)) return Content::kResource;
  // Many modules may name one table.
  if (IsContainer(object) && IsDeferred(object)) return Content::kMutable;
  if (--visits_left_ < 0 || depth_ == kMaxSharedDepth) return Content::kUnknown;

  const size_t position = entries_.size();
  Add(Borrow(object), Action::kNone);
  ++depth_;
  Content content = Inspect(object);
  --depth_;
  if (limit_ == Limit::kNothing) content = std::max(content, Content::kMutable);

  Entry& entry = entries_[position];
  entry.content = content;
  if (content == Content::kConstant) entry.action = Action::kMakeImmortal;
  // An empty container is there to be filled, and nobody can say with what.
  if (content == Content::kMutable && (!IsContainer(object) || CountItems(object) > 0)) {
    entry.action = Action::kDefer;
  }
  return content;
}

SharingPlan::Content SharingPlan::Inspect(PyObject* object) {
  if (PyFunction_Check(object)) return VisitFunction(object);
  if (PyModule_Check(object)) return Content::kUnknown;
  if (IsWrittenInPython(Py_TYPE(object))) return VisitInstance(object);
  return VisitNative(object);
}

SharingPlan::Content SharingPlan::VisitItems(PyObject* container) {
  if (CountItems(container) > visits_left_) {
    visits_left_ = -1;
    return Content::kUnknown;
  }
  Content content = Content::kConstant;
  for (const py::handle item : CopyItems(container)) content = std::max(content, Visit(item.ptr()));
  return content;
}

SharingPlan::Content SharingPlan::VisitMembers(PyObject* object, const PyTypeObject* type) {
  Content content = Content::kConstant;
  for (PyMemberDef* member = type->tp_members; member != nullptr && member->name != nullptr;
       ++member) {
    if (member->type != Py_T_OBJECT_EX && member->type != _Py_T_OBJECT) continue;
    const py::object value = Steal(PyMember_GetOne(reinterpret_cast<const char*>(object), member));
    if (!value) PyErr_Clear();  // The slot is empty.
    if (value) content = std::max(content, Visit(value.ptr()));
  }
  return content;
}

SharingPlan::Content SharingPlan::VisitInstance(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  const bool is_member =
      NoteClass(reinterpret_cast<PyObject*>(type)) == Content::kConstant && IsEnumMember(object);
  Content content = is_member ? Content::kConstant : Content::kMutable;
  for (; IsWrittenInPython(type); type = type->tp_base) {
    content = std::max(content, VisitMembers(object, type));
  }
  if (type == &PyDict_Type || type == &PyList_Type || type == &PyTuple_Type) {
    content = std::max(content, VisitItems(object));
  } else if (!IsAmong(type, kValueTypes) || OwnBytes(object) > kMaxSharedValueBytes) {
    return std::max(content, Content::kUnknown);
  }
  for (const py::object& value : AttributeValues(object)) {
    content = std::max(content, Visit(value.ptr()));
  }
  return content;
}

SharingPlan::Content SharingPlan::VisitNative(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  const std::string_view name = type->tp_name;
  if (IsAmong(type, kValueTypes)) {
    if (name == "re.Pattern") {
      // Match.groupdict() hands out these names.
      for (const py::handle group : py::handle(object).attr("groupindex")) Visit(group.ptr());
      return VisitMembers(object, type);
    }
    return OwnBytes(object) > kMaxSharedValueBytes ? Content::kResource : Content::kConstant;
  }
  if (PySlice_Check(object)) return VisitMembers(object, type);
  if (PyTuple_CheckExact(object) || PyFrozenSet_CheckExact(object)) return VisitItems(object);
  if (PyDict_CheckExact(object) || PyList_CheckExact(object) || PySet_CheckExact(object) ||
      name == "collections.OrderedDict" || name == "collections.defaultdict") {
    return std::max({Content::kMutable, VisitItems(object), VisitMembers(object, type)});
  }
  if (PyCFunction_Check(object)) {
    PyObject* self = reinterpret_cast<PyCFunctionObject*>(object)->m_self;
    return self == nullptr ? Content::kConstant : Visit(self);
  }
  if (IsAmong(type, kDescriptorTypes)) {
    return NoteClass(reinterpret_cast<PyObject*>(PyDescr_TYPE(object)));
  }
  if (IsAmong(type, kWrapperTypes)) {
    const Content content = VisitMembers(object, type);
    return in_class_ ? content : std::max(content, Content::kMutable);
  }
  saw_unknown_callable_ |= PyCallable_Check(object) != 0;
  // An array, or a mapped file.
  return PyObject_CheckBuffer(object) != 0 ? Content::kResource : Content::kUnknown;
}

SharingPlan::Content SharingPlan::VisitFunction(PyObject* object) {
  const py::handle function(object);
  const py::object globals = function.attr("__globals__");
  VisitCode(function.attr("__code__").ptr(), globals);
  // What is generated for a class, such as a named tuple's __new__, has globals of its own.
  const bool is_permanent =
      in_class_ ? limit_ == Limit::kDefinitions : permanent_.namespaces.contains(globals.ptr());
  Content content = is_permanent ? Content::kConstant : Content::kMutable;

  const auto* fields = reinterpret_cast<PyFunctionObject*>(object);
  // Python replaces the first two only while it has stopped all other threads.
  for (const auto field : {&PyFunctionObject::func_defaults, &PyFunctionObject::func_kwdefaults,
                           &PyFunctionObject::func_dict}) {
    const py::object held = Borrow(fields->*field);
    if (held) content = std::max(content, VisitItems(held.ptr()));
  }
  if (fields->func_closure == nullptr) return content;
  const auto cells = py::reinterpret_borrow<py::tuple>(fields->func_closure);
  for (const py::handle cell : cells) {
    const py::object value = Steal(PyCell_Get(cell.ptr()));
    // A variable without a value is there to be set, and nobody can say to what.
    content = std::max(content, !value || value.is_none() ? Content::kUnknown : Visit(value.ptr()));
  }
  if (content != Content::kConstant) return content;
  // Each call takes a reference to each.
  for (const py::handle cell : cells) {
    Add(Borrow(cell), Action::kMakeImmortal);
  }
  return content;
}

// Python makes the constants of a .pyc file immortal, but not those that come from compile().
void SharingPlan::VisitCode(PyObject* code, const py::object& globals) {
  code_and_globals_.emplace_back(Borrow(code), globals);
  for (const py::handle constant : py::handle(reinterpret_cast<PyCodeObject*>(code)->co_consts)) {
    if (PyCode_Check(constant.ptr())) {
      VisitCode(constant.ptr(), globals);
    } else {
      Visit(constant.ptr());
    }
  }
}

SharingPlan::Content SharingPlan::NoteClass(PyObject* type) {
  if (PyUnstable_IsImmortal(type) != 0 || type == self_contained_) return Content::kConstant;
  if (limit_ == Limit::kNothing) return Content::kMutable;
  if (noted_classes_.insert(type).second) {
    classes_to_visit_.push_back(Borrow(type));
  }
  const bool is_permanent = !IsWrittenInPython(reinterpret_cast<PyTypeObject*>(type)) ||
                            permanent_.names.contains(ModuleNameOf(type));
  return is_permanent ? Content::kConstant : Content::kMutable;
}

bool SharingPlan::VisitClass(PyObject* type, Limit limit) {
  limit_ = limit;
  in_class_ = true;
  Content content = Content::kConstant;
  for (const auto [name, value] : ClassAttributes(type)) {
    content = std::max(content, VisitRoot(value.ptr()));
  }
  in_class_ = false;
  if (limit == Limit::kDefinitions) {
    Add(Borrow(type), Action::kMakeImmortal);
  }
  return content != Content::kResource;
}

void SharingPlan::VisitNotedClasses() {
  // It grows on the way.
  for (size_t next = 0; next < classes_to_visit_.size(); ++next) {
    PyObject* type = classes_to_visit_[next].ptr();
    limit_ = Limit::kValues;
    const size_t before = entries_.size();
    if (NoteClass(type) == Content::kConstant && VisitClass(type, Limit::kDefinitions)) continue;
    Truncate(before);
    VisitClass(type, Limit::kNothing);
  }
}

void SharingPlan::Add(py::object object, Action action) {
  const auto [found, is_new] = positions_.try_emplace(object.ptr(), entries_.size());
  if (is_new) entries_.push_back({.object = std::move(object)});
  entries_[found->second].action = action;
}

SharingPlan::Entry* SharingPlan::Find(const PyObject* object) {
  const auto found = positions_.find(object);
  return found == positions_.end() ? nullptr : &entries_[found->second];
}

void SharingPlan::Truncate(size_t count) {
  for (; entries_.size() > count; entries_.pop_back())
    positions_.erase(entries_.back().object.ptr());
}

void SharingPlan::SpareAssigned(const absl::flat_hash_set<const PyObject*>& names) {
  const auto is_wanted = [&](py::handle name) { return names.contains(name.ptr()); };
  for (const auto& [object, globals] : code_and_globals_) {
    auto* code = reinterpret_cast<PyCodeObject*>(object.ptr());
    const auto used = py::reinterpret_borrow<py::tuple>(code->co_names);
    PassSafepoint();
    // Asking for the bytecode leaves a copy of it behind.
    if (std::none_of(used.begin(), used.end(), is_wanted)) continue;
    const py::bytes bytes = Own(PyCode_GetCode(code));
    const std::string_view bytecode = bytes;
    size_t argument = 0;
    for (size_t at = 0; at < bytecode.size(); at += 2) {
      const auto operation = static_cast<uint8_t>(bytecode[at]);
      argument |= static_cast<uint8_t>(bytecode[at + 1]);
      if ((operation == STORE_GLOBAL || operation == DELETE_GLOBAL) && is_wanted(used[argument])) {
        Entry* entry = Find(globals.attr("get")(used[argument]).ptr());
        if (entry != nullptr) entry->action = Action::kNone;
      }
      argument = operation == EXTENDED_ARG ? argument << 8 : 0;
    }
  }
}

}  // namespace treadle::engine
