// Tells the daemon while a worker process is in one long call or item, so that other calls go
// elsewhere. Its thread is never attached to Python.
#pragma once

#include <thread>
#include <variant>

#include "server/engine/core/engine.h"

namespace treadle::engine {

class StallReporter {
 public:
  explicit StallReporter(Engine& engine) : engine_(engine), thread_([this] { Run(); }) {}

  // Says that there are jobs. Any thread may call it.
  void Wake() { woken_.TrySend({}); }

 private:
  [[noreturn]] void Run();
  void Report(bool stalled);

  Engine& engine_;
  concurrent::Channel<std::monostate> woken_{1};
  std::jthread thread_;
};

}  // namespace treadle::engine
