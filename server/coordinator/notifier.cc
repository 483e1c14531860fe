#include "server/coordinator/notifier.h"

#include <algorithm>

namespace treadle::coordinator {

Notifier::Subscription::Subscription(Notifier& notifier, std::vector<JobId> jobs, Listener listener)
    : notifier_(notifier), listener_(std::move(listener)), jobs_(std::move(jobs)) {
  if (const concurrent::MutexLock lock(notifier_.mutex_); true) {
    for (const JobId job : jobs_) notifier_.listeners_[job].push_back(&listener_);
  }
  notifier_.on_subscribe_();
}

Notifier::Subscription::~Subscription() {
  const concurrent::MutexLock lock(notifier_.mutex_);
  for (const JobId job : jobs_) {
    const auto entry = notifier_.listeners_.find(job);
    entry->second.erase(std::ranges::find(entry->second, &listener_));
    if (entry->second.empty()) notifier_.listeners_.erase(entry);
  }
}

bool Notifier::IsWatched(const std::vector<JobId>& jobs) const {
  const concurrent::MutexLock lock(mutex_);
  const auto* const listeners = &listeners_;  // Clang's analysis sees no lock inside a lambda.
  return std::ranges::any_of(jobs, [listeners](JobId job) { return listeners->contains(job); });
}

bool Notifier::IsWatched(JobId job) const {
  const concurrent::MutexLock lock(mutex_);
  return listeners_.contains(job);
}

void Notifier::Publish(const std::vector<JobId>& jobs, const Summaries& summaries) {
  const concurrent::MutexLock lock(mutex_);
  for (const JobId job : jobs) {
    const auto entry = listeners_.find(job);
    if (entry == listeners_.end()) continue;
    const auto summary = summaries.find(job);
    for (const Listener* listener : entry->second) {
      (*listener)(job, summary == summaries.end() ? nullptr : &summary->second);
    }
  }
}

void Notifier::Close() {
  const concurrent::MutexLock lock(mutex_);
  closed_ = true;
  for (const auto& [job, listeners] : listeners_) {
    for (const Listener* listener : listeners) (*listener)(job, nullptr);
  }
}

}  // namespace treadle::coordinator
