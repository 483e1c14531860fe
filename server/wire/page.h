// Memory that an engine writes and its daemon reads, also after the engine has died.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace treadle::wire {

class Page {
 public:
  // What one worker is doing. A cache line each, since workers write theirs for every item.
  struct alignas(64) Slot {
    std::atomic<uint64_t> job;            // Zero when idle.
    std::atomic<uint64_t> item_plus_one;  // Zero outside an item.
    // When the item times out, in the ticks of steady_clock, which all processes share; or zero.
    std::atomic<int64_t> deadline;
  };

  // Sizes and maps the file behind `fd`, which may be closed afterwards.
  static absl::StatusOr<std::unique_ptr<Page>> Map(int fd, size_t workers);
  ~Page();
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;

  // Rises several times a second while the engine can run Python.
  std::atomic<uint64_t>& heartbeat() { return lines_.front().job; }
  std::span<Slot> slots() { return lines_.subspan(1); }

  // Swaps in private memory, so that a forked child's writes reach nobody. Async-signal-safe.
  void Disconnect();

 private:
  explicit Page(std::span<Slot> lines) : lines_(lines) {}

  std::span<Slot> lines_;
};

}  // namespace treadle::wire
