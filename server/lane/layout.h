// What the two ends of a lane share. The client makes it all, and hands the engine four
// descriptors:
//
//   memory        a Layout
//   control       a socket for words: kWakeUp, or to the engine the number of a task to cancel. Its
//                 closing tells each end that the other has gone.
//   attachments   a socket for large bodies
//   wakeup        an eventfd, for a client that waits in poll(2)
//
// Whoever is about to sleep first sets its flag, and then looks once more. Whoever has written then
// looks at the flag. So a system call is made only for an end that is asleep.
#pragma once

#include <atomic>
#include <cstdint>

#include "server/lane/ring.h"
#include "server/lane/system.h"

namespace treadle::lane {

inline constexpr uint64_t kWakeUp = 0;
inline constexpr size_t kFunctionPlaces = 256;

struct Layout {
  // The bits of `sleepers`.
  static constexpr uint32_t kThread = 1;
  // It has many tasks out and a short timeout, so it need not be woken while more are waiting.
  static constexpr uint32_t kBatchingThread = 2;
  static constexpr uint32_t kWakeupFd = 4;

  // How long either end may spin now. The engine sets it.
  alignas(64) std::atomic<int64_t> spin_ns;
  // The core on which the client last sent or waited.
  std::atomic<int32_t> client_core;
  // Nobody in the engine is looking for tasks.
  alignas(64) std::atomic<uint32_t> engine_asleep;
  // Each end has messages for which its ring has no room.
  alignas(64) std::atomic<uint32_t> tasks_held_up;
  std::atomic<uint32_t> replies_held_up;
  alignas(64) std::atomic<uint32_t> sleepers;
  std::atomic<uint32_t> wakings;  // The client's threads sleep on it.

  alignas(64) Ring tasks;
  alignas(64) Ring replies;
};

// Takes a flag down, and returns what it was. It is ordered after all that this thread has written.
inline uint32_t ClearFlag(std::atomic<uint32_t>& flag) {
#ifdef __SANITIZE_THREAD__
  return flag.exchange(0);  // ThreadSanitizer knows no fences.
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return flag.load(std::memory_order_relaxed) == 0 ? 0 : flag.exchange(0);
#endif
}

struct Ends {
  Fd memory;
  Fd control;
  Fd attachments;
  Fd wakeup;
};

}  // namespace treadle::lane
