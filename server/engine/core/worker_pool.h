// The engine's worker threads: one for each slot, and a replacement for each that is waiting for a
// nested job. Any thread may call any method.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/engine/core/engine.h"
#include "server/engine/core/worker.h"

namespace treadle::engine {

// Runs `body` attached to Python, with one thread state for life, and a stack at least as large as
// a main thread's so that recursion works as it does in a script.
void StartPythonThread(const std::string& name, std::function<void()> body);

class WorkerPool {
 public:
  explicit WorkerPool(Engine& engine);

  // A worker will take no tasks until it calls NoteUnblocked().
  void NoteBlocked();
  void NoteUnblocked();
  // Returns whether there are enough workers without this one, which is then no longer among them.
  bool TryLeave(const Worker* worker);
  std::vector<std::shared_ptr<Worker>> Members() const;

 private:
  void StartWorkerLocked(bool is_replacement);

  Engine& engine_;
  mutable std::mutex mutex_;
  std::map<const Worker*, std::shared_ptr<Worker>> members_;
  size_t blocked_ = 0;
};

}  // namespace treadle::engine
