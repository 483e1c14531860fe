// Turns SIGTERM, SIGINT and the end of an owning process into calls on a thread of its own.
#pragma once

#include <sys/types.h>

#include <functional>
#include <thread>

#include "server/posix/fd.h"

namespace treadle::daemon {

class StopSignals {
 public:
  // Call it before any thread is started, so that all inherit the mask.
  static void Block();
  // Whether one has come since `Block`, in a process that has no instance to take it.
  static bool ArePending();

  // `owner` may be zero. `stop` is told whether this is the first request.
  StopSignals(pid_t owner, std::function<void(bool first)> stop);
  ~StopSignals();

 private:
  const posix::Fd quit_;
  std::jthread thread_;
};

}  // namespace treadle::daemon
