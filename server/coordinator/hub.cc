#include "server/coordinator/hub.h"

#include <algorithm>

namespace treadle::coordinator {

Hub::Subscription::Subscription(Hub& hub, const std::vector<JobId>& jobs, Listener listener)
    : hub_(hub), listener_(std::move(listener)) {
  if (const std::scoped_lock lock(hub_.mutex_); true) {
    for (const JobId job : jobs) entries_.push_back(hub_.listeners_.emplace(job, &listener_));
  }
  hub_.on_subscribe_();
}

Hub::Subscription::~Subscription() {
  const std::scoped_lock lock(hub_.mutex_);
  for (const auto& entry : entries_) hub_.listeners_.erase(entry);
}

bool Hub::IsWatched(const std::vector<JobId>& jobs) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(jobs, [this](JobId job) { return listeners_.contains(job); });
}

void Hub::Publish(const std::vector<JobId>& jobs) {
  const std::scoped_lock lock(mutex_);
  for (const JobId job : jobs) {
    for (auto [it, end] = listeners_.equal_range(job); it != end; ++it) (*it->second)(job);
  }
}

void Hub::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  for (const auto& [job, listener] : listeners_) (*listener)(job);
}

bool Hub::closed() const {
  const std::scoped_lock lock(mutex_);
  return closed_;
}

}  // namespace treadle::coordinator
