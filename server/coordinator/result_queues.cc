#include "server/coordinator/result_queues.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>

namespace treadle::coordinator {

using concurrent::Clock;
using concurrent::Deadline;
using store::JobId;

void ResultQueues::Wait(Take take) {
  offered_.insert(take.queue);
  waiting_[take.queue].push_back(std::move(take));
}

void ResultQueues::Leave(uint64_t consumer) {
  Dismiss([&](const Take& take) { return take.consumer == consumer; }, absl::CancelledError());
  for (auto it = by_consumer_.lower_bound({consumer, 0});
       it != by_consumer_.end() && it->first == consumer;) {
    PutBack((it++)->second);
  }
}

void ResultQueues::Close(const absl::Status& why) {
  Dismiss([](const Take&) { return true; }, why);
}

void ResultQueues::Offer(const std::string& queue) {
  if (waiting_.contains(queue)) offered_.insert(queue);
}

void ResultQueues::Forget(JobId job) {
  const auto held = held_.extract(job);
  if (held.empty()) return;
  by_consumer_.erase({held.mapped().consumer, job});
  by_deadline_.erase({held.mapped().until, job});
}

void ResultQueues::Hold(JobId job, uint64_t consumer, Deadline until) {
  Forget(job);
  held_[job] = {.consumer = consumer, .until = until};
  by_consumer_.emplace(consumer, job);
  by_deadline_.emplace(until, job);
}

void ResultQueues::PutBack(JobId job) {
  Forget(job);
  ledger_.Record(store::Durability::kWritten, [this, job](store::Writer& writer) {
    std::optional<store::Delivery> delivery = writer.FindDelivery(job);
    if (!delivery) return;
    if (delivery->count >= max_deliveries_ && !delivery->queue.ends_with(kDeadLetterSuffix)) {
      delivery->queue += kDeadLetterSuffix;
      spdlog::warn("job {} moves to the queue '{}' after {} deliveries", writer.Status(job).id(),
                   delivery->queue, delivery->count);
    }
    writer.Release(job, delivery->queue);
    Offer(delivery->queue);
  });
}

void ResultQueues::Settle() {
  const Deadline now = Clock::now();
  while (!by_deadline_.empty() && by_deadline_.begin()->first <= now) {
    PutBack(by_deadline_.begin()->second);
  }
  // Only after a look at the store, so that even a wait of zero finds what is there.
  Dismiss([&](const Take& take) { return take.give_up <= now && !offered_.contains(take.queue); },
          absl::OkStatus());
  for (const std::string& queue : std::exchange(offered_, {})) {
    if (waiting_.contains(queue)) ProposeDeliveries(queue);
  }
}

void ResultQueues::ProposeDeliveries(const std::string& queue) {
  auto delivered = std::make_shared<std::vector<std::pair<JobId, v1::Job>>>();
  ledger_.Propose({.durability = store::Durability::kWritten,
                   .write =
                       [this, queue, delivered](store::Writer& writer) {
                         while (delivered->size() < waiting_.at(queue).size()) {
                           const std::optional<JobId> job = writer.NextDeliverable(queue);
                           if (!job) break;
                           writer.Deliver(*job);
                           delivered->emplace_back(*job, writer.Status(*job));
                         }
                         return absl::OkStatus();
                       },
                   .done =
                       [this, queue, delivered](const absl::Status& status) {
                         if (!status.ok()) {
                           return Dismiss([&](const Take& take) { return take.queue == queue; },
                                          status);
                         }
                         std::deque<Take>& takes = waiting_.at(queue);
                         for (auto& [job, message] : *delivered) {
                           const Take take = std::move(takes.front());
                           takes.pop_front();
                           Hold(job, take.consumer,
                                take.lease ? Clock::now() + *take.lease : concurrent::kNever);
                           take.reply(std::move(message));
                         }
                         if (takes.empty()) waiting_.erase(queue);
                       }});
}

// Answers the chosen requests with `why`, or with no job if that is OK.
void ResultQueues::Dismiss(const std::function<bool(const Take&)>& which, const absl::Status& why) {
  for (auto& [queue, takes] : waiting_) {
    std::erase_if(takes, [&](const Take& take) {
      if (!which(take)) return false;
      why.ok() ? take.reply(std::nullopt) : take.reply(why);
      return true;
    });
  }
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.empty(); });
}

Deadline ResultQueues::NextDeadline() const {
  if (!offered_.empty()) return Deadline::min();
  Deadline next = by_deadline_.empty() ? concurrent::kNever : by_deadline_.begin()->first;
  for (const auto& [queue, takes] : waiting_) {
    for (const Take& take : takes) next = std::min(next, take.give_up);
  }
  return next;
}

}  // namespace treadle::coordinator
