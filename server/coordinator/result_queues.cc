#include "server/coordinator/result_queues.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/status/status_macros.h"

namespace treadle::coordinator {

using concurrent::Clock;
using concurrent::Deadline;
using store::JobId;

namespace {

// So that with its last job a batch stays under gRPC's default limit.
constexpr size_t kBatchBytes = size_t{1} << 20;

scheduler::WallTime WallNow() {
  return std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
}

absl::StatusOr<JobId> ResolveFinal(store::Writer& writer, std::string_view job_id) {
  const JobId job = writer.Resolve(job_id);
  if (writer.Entry(job)) return job;
  return absl::FailedPreconditionError("the job has not finished, so it is on no result queue");
}

}  // namespace

void ResultQueues::Recover(store::Reader& reader) {
  for (const JobId job : reader.HeldJobs()) {
    const std::optional<scheduler::QueueEntry> entry = reader.QueueEntryOf(job);
    if (!entry || !entry->held_until) continue;
    const std::chrono::duration<double> left = *entry->held_until - WallNow();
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

absl::StatusOr<Followup> ResultQueues::Ack(store::Writer& writer, std::string_view job_id) {
  if (writer.HasExpired(job_id)) return Followup();  // Reading it may have let it go already.
  ABSL_ASSIGN_OR_RETURN(const JobId job, ResolveFinal(writer, job_id));
  return Acknowledge(writer, {.job = job});
}

absl::StatusOr<Followup> ResultQueues::Nack(store::Writer& writer, std::string_view job_id,
                                            double seconds) {
  ABSL_ASSIGN_OR_RETURN(const JobId job, ResolveFinal(writer, job_id));
  return Postpone(writer, {.job = job}, seconds);
}

Followup ResultQueues::Settle(store::Writer& writer, const v1::SettleDeliveriesRequest& request,
                              v1::SettleDeliveriesResponse& response) {
  response.Clear();
  std::vector<Followup> followups;
  for (int i = 0; i < request.job_ids_size(); ++i) {
    const Ticket ticket{.job = writer.Find(request.job_ids(i)).value_or(0),
                        .token = request.tokens(i)};
    if (request.action() == v1::SettleDeliveriesRequest::ACTION_RENEW) {
      const Deadline until = Clock::now() + concurrent::Seconds(request.seconds());
      response.add_settled(deliveries_.Renew(ticket, until));
      continue;
    }
    Followup followup = request.action() == v1::SettleDeliveriesRequest::ACTION_NACK
                            ? Postpone(writer, ticket, request.seconds())
                            : Acknowledge(writer, ticket);
    response.add_settled(followup != nullptr);
    if (followup) followups.push_back(std::move(followup));
  }
  return [followups = std::move(followups)] {
    for (const Followup& followup : followups) followup();
  };
}

Followup ResultQueues::Acknowledge(store::Writer& writer, const Ticket& ticket) {
  if (!scheduler::Deliveries::Acknowledge(writer, ticket)) return nullptr;
  return [this, job = ticket.job] { deliveries_.Forget(job); };
}

Followup ResultQueues::Postpone(store::Writer& writer, const Ticket& ticket, double seconds) {
  const auto delay = concurrent::Seconds(seconds);
  const auto lease = scheduler::Deliveries::Postpone(
      writer, ticket, Clock::now() + delay,
      WallNow() + std::chrono::floor<std::chrono::microseconds>(delay));
  if (!lease) return nullptr;
  return [this, lease = *lease] { deliveries_.Hold(lease); };
}

void ResultQueues::PutBack(std::vector<Lease> leases) {
  if (leases.empty()) return;
  commits_.Add(store::Durability::kWritten, [this,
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

void ResultQueues::Tick() {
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
  const auto write = [this, queue](store::Writer& writer) -> Followup {
    std::vector<Handout> handouts;
    for (const Take& take : waiting_.at(queue)) {
      Handout handout = Deliver(writer, take);
      if (handout.leases.empty()) break;
      handouts.push_back(std::move(handout));
    }
    return [this, queue, handouts = std::move(handouts)]() mutable {
      std::deque<Take>& takes = waiting_.at(queue);
      for (Handout& handout : handouts) {
        for (const Lease& lease : handout.leases) deliveries_.Hold(lease);
        takes.front().reply(std::move(handout.response));
        takes.pop_front();
      }
      if (takes.empty()) waiting_.erase(queue);
    };
  };
  const auto done = [this, queue](const absl::Status& status) {
    if (!status.ok()) Dismiss([&](const Take& take) { return take.queue == queue; }, status);
  };
  commits_.Propose({.write = write, .done = done, .durability = store::Durability::kWritten});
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
