// Decides which of the objects that all workers read can do without a shared reference count.
//
//   Immortal   small immutable values; and what an imported module defines: functions, classes,
//              their descriptors, and enum members
//   Deferred   containers and instances in which no finalizer was seen
//   Untouched  whatever has a finalizer or a weak reference, large data, and what holds those
//
// Other threads may change the objects meanwhile, so it reads only copies of mutable ones. It calls
// none of their Python code. The thread must be attached. Methods throw Python's errors.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/engine/core/python.h"

namespace treadle::engine {

// The modules that are never freed. An immortal function or class keeps its module's globals, so
// only those of these modules may be.
struct PermanentModules {
  absl::flat_hash_set<std::string> names;
  absl::flat_hash_set<const PyObject*> namespaces;
};

// Empty unless it is a string that UTF-8 can spell.
std::string NameAsBytes(py::handle name);

// Whether anything would notice the object's end.
bool HasFinalizer(PyObject* object);

class SharingPlan {
 public:
  explicit SharingPlan(const PermanentModules& permanent);

  void AddModule(py::handle module, bool is_standard);
  // A class that an extension defines.
  void AddNativeClass(py::handle type);
  // A class that will be freed, and so must have nothing immortal.
  void AddTemporaryClass(py::handle type);
  // The same class, for good. Returns false, and the plan is then void, if that would keep more
  // than the class: a job's globals, another such class, or a resource.
  bool AddSelfContainedClass(py::handle type);

  // Takes the size of what becomes immortal from `budget`, and only defers once that is spent.
  // Returns the objects that it has made immortal.
  std::vector<PyObject*> Apply(int64_t& budget);

 private:
  // The worst that an object is or holds, from best to worst.
  enum class Content : uint8_t { kConstant, kMutable, kUnknown, kResource };
  enum class Action : uint8_t { kNone, kDefer, kMakeImmortal };
  // What may become immortal.
  enum class Limit : uint8_t { kNothing, kValues, kDefinitions };

  struct Entry {
    py::object object;
    Content content = Content::kMutable;
    Action action = Action::kNone;
  };

  bool IsWrittenInPython(const PyTypeObject* type) const;

  // For a global, or an attribute of a class. One that turns out to be large is left out.
  Content VisitRoot(PyObject* object);
  Content Visit(PyObject* object);
  Content Inspect(PyObject* object);
  Content VisitItems(PyObject* container);
  Content VisitMembers(PyObject* object, const PyTypeObject* type);
  Content VisitInstance(PyObject* object);
  Content VisitNative(PyObject* object);
  Content VisitFunction(PyObject* object);
  void VisitCode(PyObject* code, const py::object& globals);
  Content NoteClass(PyObject* type);
  // Returns false if an attribute holds a resource.
  bool VisitClass(PyObject* type, Limit limit);
  void VisitNotedClasses();

  void Add(py::object object, Action action);
  Entry* Find(const PyObject* object);
  // Forgets all entries but the first `count`.
  void Truncate(size_t count);
  // Leaves alone those of `names` that the module's own code assigns to.
  void SpareAssigned(const absl::flat_hash_set<const PyObject*>& names);

  const PermanentModules& permanent_;
  // CPython gives this one function to every class that a class statement makes.
  const traverseproc python_traverse_;
  std::vector<Entry> entries_;
  absl::flat_hash_map<const PyObject*, size_t> positions_;
  absl::flat_hash_set<const PyObject*> noted_classes_;
  std::vector<py::object> classes_to_visit_;
  std::vector<std::pair<py::object, py::object>> code_and_globals_;

  const PyObject* self_contained_ = nullptr;
  bool saw_unknown_callable_ = false;
  uint64_t visits_ = 0;

  // Of the current root.
  Limit limit_ = Limit::kValues;
  bool in_class_ = false;
  int depth_ = 0;
  Py_ssize_t visits_left_ = 0;
};

}  // namespace treadle::engine
