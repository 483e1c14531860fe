// The engine's timekeeper: wakes sleeping tasks, has jobs send their progress and logs,
// interrupts code that is cancelled or late, and has new modules shared. It sleeps while the engine
// has no jobs.
#pragma once

#include <variant>

#include "server/engine/core/engine.h"
#include "server/engine/core/worker_pool.h"
#include "server/engine/sharing/module_sharer.h"

namespace treadle::engine {

class Watchdog {
 public:
  Watchdog(Engine& engine, const WorkerPool& pool, ModuleSharer& sharer)
      : engine_(engine), pool_(pool), sharer_(sharer) {}

  // The thread's body. It must be attached, with a DetachingWaiter.
  [[noreturn]] void Run();
  // Says that there are jobs. Any thread may call it.
  void Wake() { woken_.TrySend({}); }

 private:
  // Returns whether there are jobs.
  bool Tick(concurrent::Deadline now);

  Engine& engine_;
  const WorkerPool& pool_;
  ModuleSharer& sharer_;
  concurrent::Channel<std::monostate> woken_{1};
  bool lacks_descriptors_ = false;
};

}  // namespace treadle::engine
