// What a client shares with the engines that take its tasks. Each of those is a member of the link:
// there is one on the threads, and one for each process otherwise. The client makes it all.
//
// Whoever is about to sleep first sets its flag, and then looks once more. Whoever has written then
// looks at the flag. So a system call is made only for an end that is asleep.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "server/lane/ring.h"
#include "server/lane/system.h"

namespace treadle::lane {

inline constexpr uint64_t kWakeUp = 0;

// From 1. Zero is nobody.
using MemberId = uint32_t;

// What all members share.
struct Layout {
  // The bits of `sleepers`.
  static constexpr uint32_t kThread = 1;
  // It has many tasks out and a short timeout, so it need not be woken while more are waiting.
  static constexpr uint32_t kBatchingThread = 2;
  static constexpr uint32_t kWakeupFd = 4;

  // How long either end may spin now. The engines set it.
  alignas(64) std::atomic<int64_t> spin_ns;
  // The core on which the client last sent or waited.
  std::atomic<int32_t> client_core;

  // The client takes these three from a member that leaves. The leader is the one member that may
  // spin; any other works only while there are tasks to spare.
  alignas(64) std::atomic<MemberId> leader;
  std::atomic<MemberId> spinner;
  std::atomic<MemberId> attachment_reader;
  std::atomic<float> mean_seconds;  // Of the latest tasks.

  // The client has tasks for which there is no room.
  alignas(64) std::atomic<uint32_t> tasks_held_up;
  alignas(64) std::atomic<uint32_t> sleepers;
  std::atomic<uint32_t> wakings;  // The client's threads sleep on it.

  alignas(64) Ring tasks;
};

// What is one member's own.
struct MemberLayout {
  MemberId id;
  // It wants to be woken for a task.
  alignas(64) std::atomic<uint32_t> asleep;
  std::atomic<uint32_t> replies_held_up;
  // A member names a task here before it claims it, and does not claim it once it has left. So the
  // client knows which task a process has taken with it.
  alignas(64) std::atomic<uint64_t> task;
  std::atomic<bool> has_left;

  alignas(64) Ring replies;
};

// Takes a flag down, and returns what it was. It is ordered after all that this thread has written.
inline uint32_t ClearFlag(std::atomic<uint32_t>& flag) {
  Fence(std::memory_order_seq_cst);
  return flag.load(std::memory_order_relaxed) == 0 ? 0 : flag.exchange(0);
}

// Gives up a role of the Layout's, if `member` has it.
inline void Resign(std::atomic<MemberId>& role, MemberId member) {
  role.compare_exchange_strong(member, 0);
}

// The descriptors that the client hands to a member.
struct Ends {
  static constexpr size_t kCount = 7;
  // In the order in which they are sent.
  std::array<Fd*, kCount> All() {
    return {&memory,     &functions, &task_attachments, &wakeup,
            &own_memory, &control,   &reply_attachments};
  }

  Fd memory;            // A Layout.
  Fd functions;         // See function_file.h.
  Fd task_attachments;  // A socket for large bodies.
  Fd wakeup;            // An eventfd, for a client that waits in poll(2).

  Fd own_memory;  // A MemberLayout.
  // A socket for words: kWakeUp, or to the engine the number of a task to cancel. Its closing tells
  // each end that the other has gone.
  Fd control;
  Fd reply_attachments;
};

}  // namespace treadle::lane
