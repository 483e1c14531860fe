// The engine's timekeeper: wakes sleeping tasks, has jobs send their progress and logs,
// interrupts code that is cancelled or late, and has new modules shared. It sleeps while the engine
// has no jobs.
#pragma once

#include <variant>

#include "server/engine/crew.h"
#include "server/engine/host.h"
#include "server/engine/module_sharer.h"

namespace treadle::engine {

class Watchdog {
 public:
  Watchdog(Host& host, const Crew& crew, ModuleSharer& sharer)
      : host_(host), crew_(crew), sharer_(sharer) {}

  // The thread's body. It must be attached, with a DetachingWaiter.
  [[noreturn]] void Run();
  // Says that there are jobs. Any thread may call it.
  void Rouse() { roused_.TrySend({}); }

 private:
  // Returns whether there are jobs.
  bool Patrol(concurrent::Deadline now);

  Host& host_;
  const Crew& crew_;
  ModuleSharer& sharer_;
  concurrent::Channel<std::monostate> roused_{1};
  bool lacks_descriptors_ = false;
};

}  // namespace treadle::engine
