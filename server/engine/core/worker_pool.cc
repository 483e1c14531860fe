#include "server/engine/core/worker_pool.h"

#include <ranges>

#include "absl/strings/str_cat.h"

namespace treadle::engine {

WorkerPool::WorkerPool(Engine& engine) : engine_(engine) {
  const MutexLock lock(mutex_);
  while (members_.size() < engine.config.workers()) StartWorkerLocked(/*is_replacement=*/false);
}

void WorkerPool::NoteBlocked() {
  const MutexLock lock(mutex_);
  if (members_.size() - ++blocked_ < engine_.config.workers())
    StartWorkerLocked(/*is_replacement=*/true);
}

void WorkerPool::NoteUnblocked() {
  const MutexLock lock(mutex_);
  --blocked_;
}

bool WorkerPool::TryLeave(const Worker* worker) {
  const MutexLock lock(mutex_);
  return members_.size() - blocked_ > engine_.config.workers() && members_.erase(worker) > 0;
}

std::vector<std::shared_ptr<Worker>> WorkerPool::Members() const {
  const MutexLock lock(mutex_);
  const auto members = std::views::values(members_);
  return {members.begin(), members.end()};
}

void WorkerPool::StartWorkerLocked(bool is_replacement) {
  const size_t slot_number = members_.size() % engine_.config.workers();
  const auto worker = std::make_shared<Worker>(engine_, *this, slot_number, is_replacement);
  members_[worker.get()] = worker;
  if (engine_.is_process() && !is_replacement) return void(first_ = worker);
  StartPythonThread(is_replacement ? "replacement" : absl::StrCat("worker-", slot_number),
                    [worker] { worker->Run(); });
}

}  // namespace treadle::engine
