// Spares workers from contending for the reference counts of what modules hold; see SharingPlan. It
// takes each module once, on a thread of its own, so that no job waits for it.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/concurrent/channel.h"
#include "server/engine/core/engine.h"
#include "server/engine/sharing/sharing_plan.h"

namespace treadle::engine {

class ModuleSharer {
 public:
  // There is one in a process, made before any job runs.
  explicit ModuleSharer(Engine& engine);

  // The thread's body. It must be attached, with a DetachingWaiter.
  [[noreturn]] void Run();
  // Has it look for new modules. Any thread may call it.
  void Wake() {
    if (!engine_.gil_enabled) woken_.TrySend({});
  }

 private:
  struct NewModule {
    py::object module;
    bool is_standard;
  };

  void ShareNewModules();
  // All are admitted before any is shared, since they refer to each other's functions and classes.
  std::vector<NewModule> AdmitNewModules();
  void MakePermanent(py::handle module);
  void ShareNativeClasses(py::handle base);
  void ShareBusyClasses();
  void Apply(SharingPlan& plan);
  // Repeats MakeImmortal where a worker has undone it.
  void Confirm();

  Engine& engine_;
  int kept_classes_ = 0;
  concurrent::Channel<std::monostate> woken_{1};
  absl::flat_hash_set<std::string> seen_names_;
  absl::flat_hash_set<const PyObject*> seen_native_classes_;
  PermanentModules permanent_;
  // The permanent modules from outside the standard library, and how many of them jobs have
  // removed.
  absl::flat_hash_map<std::string, const PyObject*> removable_;
  int removed_count_ = 0;
  // How many more bytes of objects may become immortal in the engine's life.
  int64_t budget_ = int64_t{64} << 20;
  std::vector<PyObject*> unconfirmed_;
};

// Defines what this folder has for Python.
void DefineSharing(py::module_& module);

}  // namespace treadle::engine
