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

  // Never blocks, and neither does dropping the future.
  std::future<absl::Status> Start(std::function<absl::Status()> work);

 private:
  concurrent::Channel<std::packaged_task<absl::Status()>> queue_{concurrent::kUnbounded};
  std::vector<std::jthread> threads_;
};

}  // namespace treadle::store
