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
  const auto task = std::make_shared<std::packaged_task<absl::Status()>>(std::move(work));
  std::future<absl::Status> outcome = task->get_future();
  Post([task] { (*task)(); });
  return outcome;
}

}  // namespace treadle::store
