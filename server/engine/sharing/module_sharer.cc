#include "server/engine/sharing/module_sharer.h"

#include <algorithm>
#include <atomic>

#include "server/engine/core/job.h"
#include "server/engine/sharing/immortal.h"
#include "server/engine/sharing/per_thread.h"

namespace treadle::engine {
namespace {

// A permanent module that a job removes from sys.modules is a leak. After this many, only the
// standard library's modules are still shared.
constexpr int kMaxRemovedModules = 8;

// Each takes a few kilobytes. An engine that has kept so many makes way for a fresh one.
constexpr int kMaxKeptClasses = 1000;
constexpr auto kLongJob = std::chrono::milliseconds(40);

struct JobClass {
  py::weakref type;
  uint64_t job;
  const JobTable* jobs;
  concurrent::Deadline due;
};

// Those whose jobs may turn out long. It is never destroyed, as it holds Python objects.
concurrent::Channel<JobClass>& JobClasses() {
  static auto* const kClasses = new concurrent::Channel<JobClass>(concurrent::kUnbounded);
  return *kClasses;
}

// Whether sys.modules may have a module that has not been shared.
std::atomic<bool> modules_changed = true;

// Not by getattr, which would load a lazy module.
py::object GlobalOf(py::handle module, const char* name) {
  return py::handle(PyModule_GetDict(module.ptr())).attr("get")(name);
}

bool HoldsFinalizer(py::handle module) {
  const py::list values = Own(PyDict_Values(PyModule_GetDict(module.ptr())));
  return std::any_of(values.begin(), values.end(),
                     [](py::handle value) { return HasFinalizer(value.ptr()); });
}

// What is left unshared is only slower, so an error is logged and the rest goes on.
void Attempt(const auto& share) {
  try {
    share();
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable("sharing objects between workers");
  }
}

// For a class that has travelled with a job, which the job's workers share. Deferred counts do
// not stop them from contending for it. So if a map or a MapReduce runs for long, and the class
// holds nothing else of the job's, it is made immortal after all.
void ShareTemporaryClass(const py::type& type) {
  const PermanentModules none;
  SharingPlan plan(none);
  plan.AddTemporaryClass(type);
  int64_t no_budget = 0;
  plan.Apply(no_budget);

  const Scope* scope = Scope::OfWorker();
  if (scope == nullptr || !scope->has_items || scope->job->is_lane()) return;
  const Engine& engine = scope->job->engine();
  if (engine.config.workers() == 1 || engine.gil_enabled) return;
  JobClasses().TrySend({.type = py::weakref(py::handle(type)),
                        .job = scope->job->id(),
                        .jobs = &engine.jobs,
                        .due = concurrent::Clock::now() + kLongJob});
}

// Python's own setters stop every thread, since one might be calling the function. None can be
// calling one that is still being unpickled.
void InitFunction(const py::function& fresh, const py::dict& attributes) {
  if (!PyFunction_Check(fresh.ptr())) throw py::type_error("not a Python function");
  const auto take = [&](const char* name, PyObject*& field, PyTypeObject& type) {
    const py::object value = attributes.attr("pop")(name);
    if (PyObject_TypeCheck(value.ptr(), &type) != 0) Py_XSETREF(field, value.inc_ref().ptr());
  };
  auto* function = reinterpret_cast<PyFunctionObject*>(fresh.ptr());
  take("__name__", function->func_name, PyUnicode_Type);
  take("__qualname__", function->func_qualname, PyUnicode_Type);
  take("__module__", function->func_module, PyBaseObject_Type);
  take("__doc__", function->func_doc, PyBaseObject_Type);
  take("__defaults__", function->func_defaults, PyTuple_Type);
  take("__kwdefaults__", function->func_kwdefaults, PyDict_Type);
}

}  // namespace

ModuleSharer::ModuleSharer(Engine& engine) : engine_(engine) {
  const int watcher = PyDict_AddWatcher([](PyDict_WatchEvent, PyObject*, PyObject*, PyObject*) {
    modules_changed = true;
    return 0;
  });
  PyObject* modules = PyImport_GetModuleDict();
  if (watcher < 0 || PyDict_Watch(watcher, modules) < 0) throw py::error_already_set();
  MakeImmortal(modules);  // Each import statement takes a reference to it.
}

void ModuleSharer::Run() {
  while (true) {
    woken_.Receive();
    Confirm();
    if (modules_changed.exchange(false)) Attempt([this] { ShareNewModules(); });
    Attempt([this] { ShareBusyClasses(); });
  }
}

std::vector<ModuleSharer::NewModule> ModuleSharer::AdmitNewModules() {
  const py::dict modules = Own(PyDict_Copy(PyImport_GetModuleDict()));
  removed_count_ += static_cast<int>(absl::erase_if(removable_, [&](const auto& entry) {
    return modules.attr("get")(entry.first).ptr() != entry.second;
  }));

  std::vector<NewModule> admitted;
  const py::object standard_names = py::module_::import("sys").attr("stdlib_module_names");
  for (const auto [key, module] : modules) {
    if (!PyModule_Check(module.ptr())) continue;
    const std::string name = NameAsBytes(key);
    if (name.empty() || seen_names_.contains(name)) continue;
    // One without a spec was not imported, but made by a job.
    const py::object spec = GlobalOf(module, "__spec__");
    if (spec.is_none() || name == "__main__") continue;
    if (py::getattr(spec, "_initializing", py::none()).ptr() == Py_True) {
      modules_changed = true;
      continue;
    }
    const bool is_standard = standard_names.contains(name.substr(0, name.find('.')));
    if (budget_ <= 0 || (!is_standard && removed_count_ >= kMaxRemovedModules)) continue;
    seen_names_.insert(name);
    admitted.push_back({Borrow(module), is_standard});
    if (!is_standard && HoldsFinalizer(module)) continue;
    if (!is_standard) removable_.emplace(name, module.ptr());
    MakePermanent(module);
  }
  return admitted;
}

void ModuleSharer::ShareNewModules() {
  const std::vector<NewModule> admitted = AdmitNewModules();
  if (admitted.empty()) return;
  ShareNativeClasses(reinterpret_cast<PyObject*>(&PyBaseObject_Type));
  for (const NewModule& each : admitted) {
    SharingPlan plan(permanent_);
    Attempt([&] {
      plan.AddModule(each.module, each.is_standard);
      Apply(plan);
    });
  }
}

void ModuleSharer::MakePermanent(py::handle module) {
  PyObject* globals = PyModule_GetDict(module.ptr());
  permanent_.namespaces.insert(globals);
  permanent_.names.insert(NameAsBytes(GlobalOf(module, "__name__")));
  for (PyObject* object : {module.ptr(), globals}) {
    MakeImmortal(object);
    unconfirmed_.push_back(Py_NewRef(object));
  }
}

// Many are in no module's globals, such as those of iterators. Each instance counts as a reference.
void ModuleSharer::ShareNativeClasses(py::handle base) {
  const py::handle metaclass(reinterpret_cast<PyObject*>(&PyType_Type));
  for (const py::handle type : metaclass.attr("__subclasses__")(base)) {
    auto* fields = reinterpret_cast<PyHeapTypeObject*>(type.ptr());
    if (PyType_HasFeature(&fields->ht_type, Py_TPFLAGS_HEAPTYPE) != 0 &&
        (fields->ht_module == nullptr || PyUnstable_IsImmortal(fields->ht_module) == 0)) {
      continue;
    }
    if (seen_native_classes_.insert(type.ptr()).second) {
      SharingPlan plan(permanent_);
      plan.AddNativeClass(type);
      Apply(plan);
    }
    PassSafepoint();
    ShareNativeClasses(type);
  }
}

void ModuleSharer::ShareBusyClasses() {
  std::vector<JobClass> waiting;
  while (std::optional<JobClass> each = JobClasses().TryReceive()) {
    if (!each->jobs->Has(each->job)) continue;
    if (concurrent::Clock::now() < each->due) {
      waiting.push_back(*std::move(each));
      continue;
    }
    const py::object type = each->type();
    SharingPlan plan(permanent_);
    if (type.is_none() || kept_classes_ == kMaxKeptClasses || !plan.AddSelfContainedClass(type)) {
      continue;
    }
    Apply(plan);
    if (++kept_classes_ < kMaxKeptClasses) continue;
    const py::gil_scoped_release detached;
    engine_.RequestRetirement("it has kept as many of its jobs' classes as it may");
  }
  for (JobClass& each : waiting) JobClasses().TrySend(std::move(each));
}

void ModuleSharer::Apply(SharingPlan& plan) {
  const std::vector<PyObject*> immortal = plan.Apply(budget_);
  unconfirmed_.insert(unconfirmed_.end(), immortal.begin(), immortal.end());
  PassSafepoint();
}

void ModuleSharer::Confirm() {
  std::erase_if(unconfirmed_, PyUnstable_IsImmortal);
  std::ranges::for_each(unconfirmed_, MakeImmortal);
  unconfirmed_.shrink_to_fit();
}

void DefineSharing(py::module_& module) {
  DefinePerThread(module);
  module.def("share_class", &ShareTemporaryClass);
  module.def("init_function", &InitFunction);
  module.def("skip_finalizer", [](py::handle object) { SkipFinalizer(object.ptr()); });
}

}  // namespace treadle::engine
