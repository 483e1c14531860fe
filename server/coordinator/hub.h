// Tells those who watch a job that the store has news of it. Any thread may call any method.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "server/scheduler/job.h"

namespace treadle::coordinator {

using scheduler::JobId;

class Hub {
 public:
  // Called with the hub's lock held, so it must be quick and must not call the hub.
  using Listener = std::function<void(JobId)>;

  // Once it is destroyed, its listener is not called again.
  class Subscription {
   public:
    Subscription(Hub& hub, const std::vector<JobId>& jobs, Listener listener);
    ~Subscription();
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;

   private:
    Hub& hub_;
    const Listener listener_;
    std::vector<std::multimap<JobId, const Listener*>::iterator> entries_;
  };

  // `on_subscribe` is called with no lock held, once a subscription is in place.
  explicit Hub(std::function<void()> on_subscribe) : on_subscribe_(std::move(on_subscribe)) {}

  bool IsWatched(const std::vector<JobId>& jobs) const;
  void Publish(const std::vector<JobId>& jobs);
  // Says that no more news will come, and calls every listener once more.
  void Close();
  bool closed() const;

 private:
  const std::function<void()> on_subscribe_;
  mutable std::mutex mutex_;
  std::multimap<JobId, const Listener*> listeners_;
  bool closed_ = false;
};

}  // namespace treadle::coordinator
