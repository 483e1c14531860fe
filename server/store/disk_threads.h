// Threads for work that waits on the disk, so that it overlaps, and holds up nobody else.
//
//   std::future<absl::Status> synced = threads.Start([&] { return files.Sync(path); });
#pragma once

#include <cstddef>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "server/concurrent/channel.h"

namespace treadle::store {

// Any thread may call any method.
class DiskThreads {
 public:
  explicit DiskThreads(size_t count);
  // Finishes all that has been started.
  ~DiskThreads();

  // Neither blocks, and nor does dropping the future.
  void Post(std::function<void()> work) { queue_.Send(std::move(work)); }
  std::future<absl::Status> Start(std::function<absl::Status()> work);

 private:
  concurrent::Channel<std::function<void()>> queue_{concurrent::kUnbounded};
  std::vector<std::jthread> threads_;
};

}  // namespace treadle::store
