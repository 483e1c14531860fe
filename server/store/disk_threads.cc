#include "server/store/disk_threads.h"

namespace treadle::store {

DiskThreads::DiskThreads(size_t count) {
  threads_.reserve(count);
  while (threads_.size() < count) {
    threads_.emplace_back([this] {
      while (auto task = queue_.Receive()) (*task)();
    });
  }
}

DiskThreads::~DiskThreads() { queue_.Close(); }

std::future<absl::Status> DiskThreads::Start(std::function<absl::Status()> work) {
  std::packaged_task<absl::Status()> task(std::move(work));
  std::future<absl::Status> outcome = task.get_future();
  queue_.Send(std::move(task));
  return outcome;
}

}  // namespace treadle::store
