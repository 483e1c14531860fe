// Tells when the engine's process has grown close to the daemon's memory limit.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "server/engine/python.h"
#include "server/posix/memory.h"

namespace treadle::engine {

// Any tasks may share one.
class MemoryWatch {
 public:
  // A `limit` of zero is none.
  explicit MemoryWatch(uint64_t limit) : limit_(limit) {}

  bool IsTight() const {
    return limit_ != 0 &&
           posix::PrivateBytes(getpid()) >= std::max(limit_ / 10 * 7, baseline_ + (limit_ / 16));
  }
  // Nothing more can be freed for now, so only further growth counts.
  void Reset() { baseline_ = limit_ != 0 ? posix::PrivateBytes(getpid()) : 0; }
  // While another thread is held up attached, Python cannot reuse what has been freed; see
  // PassSafepoint(). A collection waits for that thread.
  void CollectIfTight() {
    if (!IsTight()) return;
    PyGC_Collect();
    Reset();
  }

 private:
  const uint64_t limit_;
  std::atomic<uint64_t> baseline_ = 0;
};

}  // namespace treadle::engine
