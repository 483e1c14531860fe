// Tells when the engine's process has grown close to the daemon's memory limit.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "server/engine/core/python.h"
#include "server/posix/memory.h"

namespace treadle::engine {

// Any tasks may share one.
class MemoryWatch {
 public:
  // A `limit` of zero is none.
  explicit MemoryWatch(uint64_t limit) : limit_(limit) {}

  bool IsTight() const { return limit_ != 0 && IsTightAt(posix::PrivateBytes(getpid())); }
  // Nothing more can be freed for now, so only further growth counts.
  void Reset() { baseline_ = limit_ != 0 ? posix::PrivateBytes(getpid()) : 0; }
  // While another thread is held up attached, Python cannot reuse what has been freed; see
  // PassSafepoint(). A collection waits for that thread.
  void CollectIfTight() {
    if (limit_ == 0) return;
    const uint64_t bytes = posix::PrivateBytes(getpid());
    // What a collection frees leaves the process only later. Growth counts from there, or each
    // collection would begin closer to the limit than the last.
    if (bytes < baseline_) baseline_ = bytes;
    if (!IsTightAt(bytes)) return;
    // Python skips a collection while another thread is in one, and that may be the thread that is
    // held up. The wait is bounded, since a finalizer there could be waiting for this thread.
    std::unique_lock lock(collecting_, std::defer_lock);
    if (const py::gil_scoped_release detached; true) (void)lock.try_lock_for(kLongestWait);
    if (!IsTight()) return;
    PyGC_Collect();
    Reset();
  }

 private:
  static constexpr auto kLongestWait = std::chrono::seconds(5);

  bool IsTightAt(uint64_t bytes) const {
    return bytes >= std::max(limit_ / 10 * 7, baseline_ + (limit_ / 16));
  }

  static inline std::timed_mutex collecting_;
  const uint64_t limit_;
  std::atomic<uint64_t> baseline_ = 0;
};

}  // namespace treadle::engine
