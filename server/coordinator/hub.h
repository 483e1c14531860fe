// Tells those who watch a job that the store has news of it, and hands them a call's small value.
// Any thread may call any method.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "server/scheduler/job.h"
#include "server/store/reader.h"

namespace treadle::coordinator {

using scheduler::JobId;

class Hub {
 public:
  using Outcomes = absl::flat_hash_map<JobId, store::Brief>;
  // Called with the hub's lock held, so it must be quick and must not call the hub, but for
  // closed(). If `outcome` is not null, it has a value, which the store has too.
  using Listener = std::function<void(JobId job, const store::Brief* outcome)>;

  // Once it is destroyed, its listener is not called again.
  class Subscription {
   public:
    Subscription(Hub& hub, std::vector<JobId> jobs, Listener listener);
    ~Subscription();
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;

   private:
    Hub& hub_;
    const Listener listener_;
    const std::vector<JobId> jobs_;
  };

  // `on_subscribe` is called with no lock held, once a subscription is in place.
  explicit Hub(std::function<void()> on_subscribe) : on_subscribe_(std::move(on_subscribe)) {}

  bool IsWatched(const std::vector<JobId>& jobs) const;
  bool IsWatched(JobId job) const;
  void Publish(const std::vector<JobId>& jobs, const Outcomes& outcomes);
  // Says that no more news will come, and calls every listener once more.
  void Close();
  bool closed() const { return closed_; }

 private:
  const std::function<void()> on_subscribe_;
  mutable std::mutex mutex_;
  absl::flat_hash_map<JobId, absl::InlinedVector<const Listener*, 1>> listeners_;
  std::atomic<bool> closed_ = false;
};

}  // namespace treadle::coordinator
