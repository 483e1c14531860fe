// The spans of all workers, in bounded memory. A worker here is a row: an engine's thread takes one
// while it has work, so rows outlast engines, and are shared by engines that take turns. No I/O;
// not thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "server/activity/span.h"

namespace treadle::activity {

class Timeline {
 public:
  // Since the start, dropped spans included.
  struct Totals {
    std::array<Nanos, v1::WorkerState_ARRAYSIZE> by_state{};
    Nanos cpu = 0;
  };

  // Keeps the last `capacity` spans that have ended.
  Timeline(size_t workers, size_t capacity, Nanos start);

  // Gives a row that has been free since `time`: `preferred` if it can, and a new one if it must.
  uint32_t Take(uint32_t preferred, Nanos time);
  // Each span starts where the row's last one ended, or where it was taken.
  void Add(const Span& span);
  void Release(uint32_t worker);

  // In the order of their ending, to within a sample. The first has the number `dropped()`.
  const std::deque<Span>& ended() const { return ended_; }
  uint64_t dropped() const { return dropped_; }
  // No span that started after this has been dropped.
  Nanos complete_from() const { return complete_from_; }
  // What has not ended: each taken row's last span, and each free one's wait up to `now`.
  std::vector<Span> Open(Nanos now) const;
  Totals TotalsAt(Nanos now) const;

 private:
  struct Row {
    bool taken = false;
    Span last;  // It may still grow. In a free row it is the wait, with no end yet.
  };

  void End(const Span& span);

  const size_t workers_;
  const size_t capacity_;
  std::vector<Row> rows_;
  std::deque<Span> ended_;
  uint64_t dropped_ = 0;
  Nanos complete_from_;
  Totals totals_;
};

}  // namespace treadle::activity
