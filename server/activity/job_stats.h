// Counts jobs and engines since the daemon started, and keeps the last minutes second by second.
// Any thread may call any method. No I/O, and no clock of its own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <random>
#include <vector>

#include "server/activity/span.h"
#include "treadle/v1/job.pb.h"

namespace treadle::activity {

class JobStats {
 public:
  static constexpr size_t kSecondsKept = 600;
  static constexpr std::array kLatencyBounds{0.001, 0.0025, 0.005, 0.01,  0.025, 0.05,
                                             0.1,   0.25,   0.5,   1.0,   2.5,   5.0,
                                             10.0,  30.0,   60.0,  300.0, 1800.0};

  struct Depth {
    uint32_t queued = 0;
    uint32_t running = 0;
  };

  struct Totals {
    uint64_t submitted = 0;
    std::array<uint64_t, v1::JobState_ARRAYSIZE> finished{};
    // How many took more than the bound before, and at most this one. The last has no bound.
    std::array<uint64_t, kLatencyBounds.size() + 1> latencies{};
    double latency_sum = 0;
    Depth depth;
    uint64_t engine_starts = 0;
    uint64_t engine_exits = 0;
    uint64_t engine_crashes = 0;
  };

  struct Second {
    Nanos end = 0;
    uint32_t finished = 0;
    uint32_t failed = 0;
    // The 50th, 95th and 99th percentiles; of a uniform sample, past a thousand jobs.
    std::array<double, 3> latency{};
    Depth most;
  };

  explicit JobStats(Nanos start) : current_{.end = start + kSecond}, random_(start) {}

  void Submitted(size_t jobs);
  void Finished(Nanos now, v1::JobState state, double latency_seconds, uint64_t jobs = 1);
  void SetDepth(Nanos now, Depth depth);
  void EngineStarted();
  void EngineExited(bool crashed);

  Totals totals() const;
  // The whole seconds, oldest first.
  std::vector<Second> History(Nanos now);

 private:
  void AdvanceTo(Nanos now);

  mutable std::mutex mutex_;
  Totals totals_;
  std::deque<Second> history_;
  Second current_;
  std::vector<double> latencies_;  // Of the current second.
  std::minstd_rand random_;
};

}  // namespace treadle::activity
