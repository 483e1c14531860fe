#include "server/coordinator/result_queues.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>

namespace treadle::coordinator {

using concurrent::Clock;
using concurrent::Deadline;
using store::JobId;

namespace {

// So that with its last job a batch stays under gRPC's default limit.
constexpr size_t kBatchBytes = size_t{1} << 20;

}  // namespace

void ResultQueues::Recover(store::Reader& reader) {
  for (const JobId job : reader.HeldJobs()) {
    const std::optional<scheduler::QueueEntry> entry = reader.QueueEntryOf(job);
    if (!entry || !entry->held_until) continue;
    const std::chrono::duration<double> left =
        *entry->held_until -
        std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
    deliveries_.Hold({.job = job,
                      .token = entry->token,
                      .until = Clock::now() + concurrent::Seconds(std::max(left.count(), 0.0))});
  }
}

void ResultQueues::Wait(Take take) {
  offered_.insert(take.queue);
  waiting_[take.queue].push_back(std::move(take));
}

void ResultQueues::Leave(uint64_t consumer) {
  Dismiss([&](const Take& take) { return take.consumer == consumer; }, absl::CancelledError());
  PutBack(deliveries_.Leave(consumer));
}

void ResultQueues::Close(const absl::Status& why) {
  Dismiss([](const Take&) { return true; }, why);
}

void ResultQueues::Offer(const std::string& queue) {
  if (waiting_.contains(queue)) offered_.insert(queue);
}

void ResultQueues::PutBack(std::vector<Lease> leases) {
  if (leases.empty()) return;
  ledger_.Record(store::Durability::kWritten, [this,
                                               leases = std::move(leases)](store::Writer& writer) {
    for (const Lease& lease : leases) {
      const std::string before = writer.Entry(lease.job).value_or(scheduler::QueueEntry()).queue;
      const std::optional<scheduler::QueueEntry> entry = deliveries_.PutBack(writer, lease);
      if (!entry) continue;
      if (entry->queue != before) {
        spdlog::warn("job {} moves to the queue '{}' after {} deliveries",
                     writer.Label(lease.job).id(), entry->queue, entry->deliveries);
      }
      Offer(entry->queue);
    }
  });
}

void ResultQueues::Settle() {
  const Deadline now = Clock::now();
  PutBack(deliveries_.Expire(now));
  // Only after a look at the store, so that even a wait of zero finds what is there.
  Dismiss([&](const Take& take) { return take.give_up <= now && !offered_.contains(take.queue); },
          absl::OkStatus());
  for (const std::string& queue : std::exchange(offered_, {})) {
    if (waiting_.contains(queue)) ProposeDeliveries(queue);
  }
}

void ResultQueues::ProposeDeliveries(const std::string& queue) {
  const auto handouts = std::make_shared<std::vector<Handout>>();
  const auto write = [this, queue, handouts](store::Writer& writer) {
    handouts->clear();
    for (const Take& take : waiting_.at(queue)) {
      Handout handout = Deliver(writer, take);
      if (handout.leases.empty()) break;
      handouts->push_back(std::move(handout));
    }
    return absl::OkStatus();
  };
  const auto done = [this, queue, handouts](const absl::Status& status) {
    if (!status.ok()) return Dismiss([&](const Take& take) { return take.queue == queue; }, status);
    std::deque<Take>& takes = waiting_.at(queue);
    for (Handout& handout : *handouts) {
      for (const Lease& lease : handout.leases) deliveries_.Hold(lease);
      takes.front().reply(std::move(handout.response));
      takes.pop_front();
    }
    if (takes.empty()) waiting_.erase(queue);
  };
  ledger_.Propose({.durability = store::Durability::kWritten, .write = write, .done = done});
}

ResultQueues::Handout ResultQueues::Deliver(store::Writer& writer, const Take& take) {
  const Deadline until = take.lease ? Clock::now() + *take.lease : concurrent::kNever;
  Handout handout;
  size_t bytes = 0;
  for (const JobId job : writer.Deliverable(take.queue, std::max(take.batch_size, 1U))) {
    const Lease& lease =
        handout.leases.emplace_back(deliveries_.Deliver(writer, job, take.consumer, until));
    v1::WatchJobsResponse::Update update;
    writer.Describe(job, /*with_value=*/take.batch_size > 0, update);
    update.mutable_job()->set_delivery_token(lease.token);
    bytes += update.ByteSizeLong();
    take.batch_size > 0 ? handout.response.add_batch()->Swap(&update)
                        : handout.response.mutable_job()->Swap(update.mutable_job());
    if (bytes >= kBatchBytes) break;
  }
  return handout;
}

// Answers the chosen requests with `why`, or with no job if that is OK.
void ResultQueues::Dismiss(const std::function<bool(const Take&)>& which, const absl::Status& why) {
  for (auto& [queue, takes] : waiting_) {
    std::erase_if(takes, [&](const Take& take) {
      if (!which(take)) return false;
      why.ok() ? take.reply(v1::TakeResultsResponse()) : take.reply(why);
      return true;
    });
  }
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.empty(); });
}

Deadline ResultQueues::NextDeadline() const {
  if (!offered_.empty()) return Deadline::min();
  Deadline next = deliveries_.NextDeadline();
  for (const auto& [queue, takes] : waiting_) {
    for (const Take& take : takes) next = std::min(next, take.give_up);
  }
  return next;
}

}  // namespace treadle::coordinator
