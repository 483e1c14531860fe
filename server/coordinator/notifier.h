// Tells those who watch a job that it has changed in the store, and hands them a call's small
// value. Any thread may call any method.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "server/concurrent/mutex.h"
#include "server/scheduler/job.h"
#include "server/store/reader.h"

namespace treadle::coordinator {

using scheduler::JobId;

class Notifier {
 public:
  using Summaries = absl::flat_hash_map<JobId, store::Summary>;
  // Called with the notifier's lock held, so it must be quick and must not call the notifier, but
  // for closed(). If `summary` is not null, it has a value, which the store has too.
  using Listener = std::function<void(JobId job, const store::Summary* summary)>;

  // No job has this id, so its subscribers are called only by Close().
  static constexpr JobId kOnlyClosing = 0;

  // Once it is destroyed, its listener is not called again.
  class Subscription {
   public:
    Subscription(Notifier& notifier, std::vector<JobId> jobs, Listener listener);
    ~Subscription();
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;

   private:
    Notifier& notifier_;
    const Listener listener_;
    const std::vector<JobId> jobs_;
  };

  // `on_subscribe` is called with no lock held, once a subscription is in place.
  explicit Notifier(std::function<void()> on_subscribe) : on_subscribe_(std::move(on_subscribe)) {}

  bool IsWatched(const std::vector<JobId>& jobs) const;
  bool IsWatched(JobId job) const;
  void Publish(const std::vector<JobId>& jobs, const Summaries& summaries);
  // Says that no more changes will come, and calls every listener once more.
  void Close();
  bool closed() const { return closed_; }

 private:
  const std::function<void()> on_subscribe_;
  mutable concurrent::Mutex mutex_;
  absl::flat_hash_map<JobId, absl::InlinedVector<const Listener*, 1>> listeners_
      ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> closed_ = false;
};

}  // namespace treadle::coordinator
