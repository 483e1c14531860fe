#pragma once

#include <chrono>
#include <cstdint>

#include "treadle/v1/activity.pb.h"

namespace treadle::activity {

// Of steady_clock, or of a thread's CPU clock; or a difference of either.
using Nanos = int64_t;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1000 * kMillisecond;

inline Nanos Now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }
inline double ToSeconds(Nanos time) { return static_cast<double>(time) / kSecond; }

// A stretch of time in which one worker did one thing.
struct Span {
  Nanos start = 0;
  Nanos end = 0;
  Nanos cpu = 0;
  uint64_t job = 0;            // Zero while waiting.
  uint64_t item_plus_one = 0;  // As last sampled; zero if none was.
  uint32_t worker = 0;
  v1::Phase phase = v1::PHASE_UNSPECIFIED;
  v1::Cause cause = v1::CAUSE_UNSPECIFIED;  // Of its being off its core.

  Nanos length() const { return end - start; }
  v1::WorkerState state() const {
    if (job == 0) return v1::WORKER_STATE_WAITING;
    if (cause == v1::CAUSE_UNSPECIFIED) return v1::WORKER_STATE_RUNNING;
    const bool io = cause == v1::CAUSE_SLEEP || cause == v1::CAUSE_IO;
    return io ? v1::WORKER_STATE_IO_WAIT : v1::WORKER_STATE_BLOCKED;
  }
};

}  // namespace treadle::activity
