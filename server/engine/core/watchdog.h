// The engine's timekeeper: wakes sleeping tasks, has jobs send their progress and logs, and
// interrupts code that is cancelled or late. It sleeps while the engine has no jobs.
#pragma once

#include <functional>
#include <variant>

#include "server/engine/core/engine.h"
#include "server/engine/core/worker_pool.h"

namespace treadle::engine {

class Watchdog {
 public:
  Watchdog(Engine& engine, const WorkerPool& pool, std::function<void()> on_tick)
      : engine_(engine), pool_(pool), on_tick_(std::move(on_tick)) {}

  // The thread's body. It must be attached, with a DetachingWaiter.
  [[noreturn]] void Run();
  // Says that there are jobs. Any thread may call it.
  void Wake() { woken_.TrySend({}); }

 private:
  // Returns whether there are jobs.
  bool Tick(concurrent::Deadline now);

  Engine& engine_;
  const WorkerPool& pool_;
  const std::function<void()> on_tick_;
  concurrent::Channel<std::monostate> woken_{1};
  bool lacks_descriptors_ = false;
};

}  // namespace treadle::engine
