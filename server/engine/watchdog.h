// The engine's timekeeper: wakes sleeping tasks, has jobs send their progress and logs, and
// interrupts code that is cancelled or late. It sleeps while the engine has no jobs.
#pragma once

#include <memory>
#include <span>
#include <variant>

#include "server/engine/host.h"
#include "server/engine/worker.h"

namespace treadle::engine {

class Watchdog {
 public:
  Watchdog(Host& host, std::span<const std::unique_ptr<Worker>> workers)
      : host_(host), workers_(workers) {}

  // The thread's body. It must be attached, with a DetachingWaiter.
  [[noreturn]] void Run();
  // Says that there are jobs. Any thread may call it.
  void Rouse() { roused_.TrySend({}); }

 private:
  // Returns whether there are jobs.
  bool Patrol(concurrent::Deadline now);

  Host& host_;
  const std::span<const std::unique_ptr<Worker>> workers_;
  concurrent::Channel<std::monostate> roused_{1};
};

}  // namespace treadle::engine
