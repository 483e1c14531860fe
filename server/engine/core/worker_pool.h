// The engine's worker threads: one for each slot, and a replacement for each that is waiting for a
// nested job. Any thread may call any method.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/engine/core/engine.h"
#include "server/engine/core/worker.h"

namespace treadle::engine {

class WorkerPool {
 public:
  explicit WorkerPool(Engine& engine);

  // In a worker process: makes the calling thread the first worker, until the engine is to exit.
  void RunFirstWorker() { first_->Run(); }

  // A worker will take no tasks until it calls NoteUnblocked().
  void NoteBlocked();
  void NoteUnblocked();
  // Returns whether there are enough workers without this one, which is then no longer among them.
  bool TryLeave(const Worker* worker);
  std::vector<std::shared_ptr<Worker>> Members() const;

 private:
  void StartWorkerLocked(bool is_replacement) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Engine& engine_;
  std::shared_ptr<Worker> first_;
  mutable concurrent::Mutex mutex_;
  std::map<const Worker*, std::shared_ptr<Worker>> members_ ABSL_GUARDED_BY(mutex_);
  size_t blocked_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace treadle::engine
