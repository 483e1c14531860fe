#include "server/coordinator/hub.h"

#include <algorithm>

namespace treadle::coordinator {

Hub::Subscription::Subscription(Hub& hub, std::vector<JobId> jobs, Listener listener)
    : hub_(hub), listener_(std::move(listener)), jobs_(std::move(jobs)) {
  if (const std::scoped_lock lock(hub_.mutex_); true) {
    for (const JobId job : jobs_) hub_.listeners_[job].push_back(&listener_);
  }
  hub_.on_subscribe_();
}

Hub::Subscription::~Subscription() {
  const std::scoped_lock lock(hub_.mutex_);
  for (const JobId job : jobs_) {
    const auto entry = hub_.listeners_.find(job);
    entry->second.erase(std::ranges::find(entry->second, &listener_));
    if (entry->second.empty()) hub_.listeners_.erase(entry);
  }
}

bool Hub::IsWatched(const std::vector<JobId>& jobs) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(jobs, [this](JobId job) { return listeners_.contains(job); });
}

bool Hub::IsWatched(JobId job) const {
  const std::scoped_lock lock(mutex_);
  return listeners_.contains(job);
}

void Hub::Publish(const std::vector<JobId>& jobs, const Outcomes& outcomes) {
  const std::scoped_lock lock(mutex_);
  for (const JobId job : jobs) {
    const auto entry = listeners_.find(job);
    if (entry == listeners_.end()) continue;
    const auto outcome = outcomes.find(job);
    for (const Listener* listener : entry->second) {
      (*listener)(job, outcome == outcomes.end() ? nullptr : &outcome->second);
    }
  }
}

void Hub::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  for (const auto& [job, listeners] : listeners_) {
    for (const Listener* listener : listeners) (*listener)(job, nullptr);
  }
}

}  // namespace treadle::coordinator
