#include "server/activity/job_stats.h"

#include <algorithm>

namespace treadle::activity {
namespace {

constexpr size_t kLatenciesKept = 1000;

}  // namespace

void JobStats::Submitted(size_t jobs) {
  const std::scoped_lock lock(mutex_);
  totals_.submitted += jobs;
}

void JobStats::Finished(Nanos now, v1::JobState state, double latency_seconds, uint64_t jobs) {
  const std::scoped_lock lock(mutex_);
  AdvanceTo(now);
  totals_.finished.at(state) += jobs;
  totals_.latencies.at(std::ranges::lower_bound(kLatencyBounds, latency_seconds) -
                       kLatencyBounds.begin()) += jobs;
  totals_.latency_sum += latency_seconds * static_cast<double>(jobs);

  current_.finished += jobs;
  if (state == v1::JOB_STATE_FAILED) current_.failed += jobs;
  for (; jobs > 0 && latencies_.size() < kLatenciesKept; --jobs)
    latencies_.push_back(latency_seconds);
  // They get their share of the sample's places, with its fraction decided by chance.
  const uint64_t all = std::max(current_.finished, 1U);
  uint64_t places = std::min(((jobs * kLatenciesKept) + (random_() % all)) / all, kLatenciesKept);
  for (; places > 0; --places) latencies_[random_() % kLatenciesKept] = latency_seconds;
}

void JobStats::SetDepth(Nanos now, Depth depth) {
  const std::scoped_lock lock(mutex_);
  AdvanceTo(now);
  totals_.depth = depth;
  current_.most = {.queued = std::max(current_.most.queued, depth.queued),
                   .running = std::max(current_.most.running, depth.running)};
}

void JobStats::EngineStarted() {
  const std::scoped_lock lock(mutex_);
  ++totals_.engine_starts;
}

void JobStats::EngineExited(bool crashed) {
  const std::scoped_lock lock(mutex_);
  ++totals_.engine_exits;
  if (crashed) ++totals_.engine_crashes;
}

JobStats::Totals JobStats::totals() const {
  const std::scoped_lock lock(mutex_);
  return totals_;
}

std::vector<JobStats::Second> JobStats::History(Nanos now) {
  const std::scoped_lock lock(mutex_);
  AdvanceTo(now);
  return {history_.begin(), history_.end()};
}

void JobStats::AdvanceTo(Nanos now) {
  while (current_.end <= now) {
    if (!latencies_.empty()) {
      std::ranges::sort(latencies_);
      const auto percentile = [this](size_t percent) {
        return latencies_[((latencies_.size() * percent + 99) / 100) - 1];
      };
      current_.latency = {percentile(50), percentile(95), percentile(99)};
      latencies_.clear();
    }
    history_.push_back(current_);
    if (history_.size() > kSecondsKept) history_.pop_front();
    // After a long quiet, it skips the seconds that would not be kept.
    const Nanos behind = (now - current_.end) / kSecond;
    const Nanos step = std::max<Nanos>(1, behind - static_cast<Nanos>(kSecondsKept) + 1);
    current_ = {.end = current_.end + (step * kSecond), .most = totals_.depth};
  }
}

}  // namespace treadle::activity
