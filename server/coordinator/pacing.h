// Decides when work waits a few milliseconds, so that more can share its commit or its dispatch.
// Waking a thread, or a sync, costs more than a short job. No I/O, and no clock of its own. For the
// coordinator's thread only, but for OnWatch().
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <optional>
#include <utility>

#include "server/concurrent/waiter.h"

namespace treadle::coordinator {

class Pacing {
 public:
  using Time = concurrent::Deadline;

  // How long a producer's lone jobs gather, so that each does not wake five threads.
  static constexpr auto kDispatchDelay = std::chrono::milliseconds(4);

  // Somebody has begun to wait for a job.
  void OnWatch() { is_newly_watched_ = true; }

  // Durable jobs that arrived at `arrival` have been committed, or refused.
  void OnAnswered(Time arrival, Time now) {
    if (IsInLoop(arrival)) outcomes_due_ = now + kOutcomeDelay;
    last_answer_ = now;
    is_newly_watched_ = false;
  }

  void OnCommit(size_t outcomes, size_t unfinished_jobs, Time now) {
    if (outcomes >= kFloodOutcomes && unfinished_jobs >= kFloodBacklog) {
      flood_until_ = now + kFloodInterval;
    }
  }

  // Whether a submission's dispatch may wait. `lone_priority` is set if it has just one job.
  bool OnSubmission(std::optional<int> lone_priority, Time now) {
    return std::exchange(last_priority_, lone_priority.value_or(0)) == lone_priority &&
           IsInLoop(now);
  }

  // In a flood of outcomes, their commit waits even if they have watchers.
  bool IsInFlood(Time now) const { return now < flood_until_; }
  // When an outcome that nobody awaits is to be committed. It may be in the past.
  Time OutcomeDue(Time now) const { return IsInFlood(now) ? flood_until_ : outcomes_due_; }
  // The same for a write that may as well wait for a short job's outcome, such as its start.
  Time StartDue(Time now) const { return std::max(now + kStartDelay, OutcomeDue(now)); }
  // The same for a map's small batch, which more are likely to follow.
  static Time BatchDue(Time now) { return now + kBatchDelay; }

 private:
  static constexpr auto kBatchDelay = std::chrono::milliseconds(2);
  static constexpr auto kProducerPause = std::chrono::milliseconds(1);
  static constexpr auto kOutcomeDelay = std::chrono::milliseconds(10);
  static constexpr auto kStartDelay = std::chrono::microseconds(200);
  // It is a flood if a commit has this many outcomes, and this many jobs are still to come.
  static constexpr size_t kFloodOutcomes = 16;
  static constexpr size_t kFloodBacklog = 512;
  static constexpr auto kFloodInterval = std::chrono::milliseconds(3);

  // A producer is in a loop if it submits again at once, and nobody has begun to wait meanwhile.
  bool IsInLoop(Time arrival) const {
    return arrival < last_answer_ + kProducerPause && !is_newly_watched_;
  }

  Time last_answer_;
  std::atomic<bool> is_newly_watched_ = false;  // Since that answer.
  int last_priority_ = 0;
  Time outcomes_due_ = Time::min();
  Time flood_until_ = Time::min();
};

}  // namespace treadle::coordinator
