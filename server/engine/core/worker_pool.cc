#include "server/engine/core/worker_pool.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <ranges>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace treadle::engine {

void StartPythonThread(const std::string& name, std::function<void()> body) {
  rlimit limit{};
  getrlimit(RLIMIT_STACK, &limit);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, std::clamp<size_t>(limit.rlim_cur, 16 << 20, 256 << 20));
  const auto start = [](void* argument) -> void* {
    const std::unique_ptr<std::function<void()>> run(static_cast<std::function<void()>*>(argument));
    const py::gil_scoped_acquire attached;
    DetachingWaiter waiter;
    const concurrent::Waiter::Scope scope(waiter);
    (*run)();
    return nullptr;
  };
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, start,
                                   new std::function<void()>([name, body = std::move(body)] {
                                     pthread_setname_np(pthread_self(), name.c_str());
                                     body();
                                   }));
  CHECK(error == 0) << "cannot start a thread: error " << error;
  pthread_attr_destroy(&attributes);
}

WorkerPool::WorkerPool(Engine& engine) : engine_(engine) {
  const std::scoped_lock lock(mutex_);
  while (members_.size() < engine.settings.workers) StartWorkerLocked(/*is_replacement=*/false);
}

void WorkerPool::NoteBlocked() {
  const std::scoped_lock lock(mutex_);
  if (members_.size() - ++blocked_ < engine_.settings.workers)
    StartWorkerLocked(/*is_replacement=*/true);
}

void WorkerPool::NoteUnblocked() {
  const std::scoped_lock lock(mutex_);
  --blocked_;
}

bool WorkerPool::TryLeave(const Worker* worker) {
  const std::scoped_lock lock(mutex_);
  return members_.size() - blocked_ > engine_.settings.workers && members_.erase(worker) > 0;
}

std::vector<std::shared_ptr<Worker>> WorkerPool::Members() const {
  const std::scoped_lock lock(mutex_);
  const auto members = std::views::values(members_);
  return {members.begin(), members.end()};
}

void WorkerPool::StartWorkerLocked(bool is_replacement) {
  const size_t slot_number = members_.size() % engine_.settings.workers;
  const auto worker = std::make_shared<Worker>(engine_, *this, slot_number, is_replacement);
  members_[worker.get()] = worker;
  StartPythonThread(is_replacement ? "replacement" : absl::StrCat("worker-", slot_number),
                    [worker] { worker->Run(); });
}

}  // namespace treadle::engine
