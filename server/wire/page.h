// Memory that an engine writes and its daemon reads, also after the engine has died. A job can
// scribble on it, so the daemon trusts no value.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace treadle::wire {

// A worker's note that it has turned to something else.
struct Mark {
  int64_t time = 0;   // In nanoseconds of steady_clock, which all processes share.
  int64_t cpu = 0;    // The thread's CPU clock, in nanoseconds.
  uint64_t job = 0;   // Zero if it now has no work.
  uint8_t phase = 0;  // A v1::Phase.
  // A v1::Cause that the kernel cannot tell: a job's sleep, or a collection that this worker runs.
  uint8_t cause = 0;
  uint8_t napped = 0;  // Since the last mark it has left its core of its own accord.
};

class Page {
 public:
  struct alignas(64) Header {
    // Rises several times a second while the engine can run Python.
    std::atomic<uint64_t> heartbeat;
    // Not zero during a garbage collection.
    std::atomic<uint64_t> collecting;
    // A thread that waits on a futex from here up to there waits for the GIL. Zero while it is off.
    std::atomic<uint64_t> gil_first;
    std::atomic<uint64_t> gil_end;
    // Set by the daemon if it does not read marks.
    std::atomic<uint64_t> unrecorded;
  };

  // What one worker is doing. Workers write theirs for every item, so they share no cache line.
  struct alignas(64) Slot {
    static constexpr uint64_t kMarks = 2048;

    std::atomic<uint64_t> job;            // Zero when idle.
    std::atomic<uint64_t> item_plus_one;  // Zero outside an item.
    // When the item times out, as Mark::time; or zero.
    std::atomic<int64_t> deadline;
    std::atomic<int64_t> thread;  // The kernel's id.
    // Not zero while a routine is in a call that blocks its thread.
    std::atomic<uint64_t> stalled;
    // Mark number N is at N % kMarks, and is whole once this count has passed N. The worker never
    // waits for its reader.
    std::atomic<uint64_t> marks_written;
    alignas(64) std::array<Mark, kMarks> marks;
  };

  // How many of the threads that carry routines may be stalled, and have others stand in for them.
  static constexpr size_t kSpareCarriers = 16;

  // Sizes and maps the file behind `fd`, which may be closed afterwards. It has a slot for each
  // worker, and behind those one for each carrier.
  static absl::StatusOr<std::unique_ptr<Page>> Map(int fd, size_t workers);
  ~Page();
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;

  Header& header() { return *header_; }
  std::span<Slot> slots() { return {reinterpret_cast<Slot*>(header_ + 1), slots_}; }

  // Swaps in private memory, so that a forked child's writes reach nobody. Async-signal-safe.
  void Disconnect();

 private:
  Page(Header* header, size_t slots) : header_(header), slots_(slots) {}

  Header* const header_;
  const size_t slots_;
};

}  // namespace treadle::wire
