#include "server/scheduler/deliveries.h"

#include "absl/log/check.h"

namespace treadle::scheduler {
namespace {

std::optional<QueueEntry> EntryFor(Deliveries::Table& table, const Deliveries::Ticket& ticket) {
  std::optional<QueueEntry> entry = table.Entry(ticket.job);
  if (entry && ticket.token.value_or(entry->token) != entry->token) return std::nullopt;
  return entry;
}

}  // namespace

QueueEntry QueueEntry::For(const Finish& finish) {
  // A cancelled call has nothing to read. A cancelled map may have values.
  return {.queue = finish.policy.durable ? finish.policy.queue : "",
          .read = finish.outcome.cause == Outcome::Cause::kCancelled && !finish.policy.has_items};
}

Deliveries::Lease Deliveries::Deliver(Table& table, JobId job, uint64_t consumer, Time until) {
  QueueEntry entry = table.Entry(job).value_or(QueueEntry());
  CHECK(!entry.queue.empty() && !entry.held_until) << "job " << job << " is not waiting";
  ++entry.deliveries;
  // Random, since a power cut may take back a delivery whose consumer still has its token.
  entry.token = random_() >> 1U | 1U;
  entry.held_until = WallTime();
  table.SetEntry(job, entry);
  return {.job = job, .token = entry.token, .consumer = consumer, .until = until};
}

bool Deliveries::Acknowledge(Table& table, const Ticket& ticket) {
  const std::optional<QueueEntry> entry = EntryFor(table, ticket);
  if (!entry) return false;
  table.SetEntry(ticket.job,
                 {.deliveries = entry->deliveries, .token = entry->token, .read = true});
  return true;
}

std::optional<Deliveries::Lease> Deliveries::Postpone(Table& table, const Ticket& ticket,
                                                      Time until, WallTime wall_until) {
  std::optional<QueueEntry> entry = EntryFor(table, ticket);
  if (!entry || entry->queue.empty()) return std::nullopt;
  entry->held_until = wall_until;
  table.SetEntry(ticket.job, *entry);
  return Lease{.job = ticket.job, .token = entry->token, .until = until};
}

std::optional<QueueEntry> Deliveries::PutBack(Table& table, const Lease& ended) const {
  std::optional<QueueEntry> entry = EntryFor(table, {.job = ended.job, .token = ended.token});
  if (!entry || !entry->held_until) return std::nullopt;
  entry->held_until.reset();
  entry->read = false;  // Its next consumer has not read it.
  if (entry->deliveries >= max_deliveries_ && !entry->queue.ends_with(kDeadLetterSuffix)) {
    entry->queue += kDeadLetterSuffix;
  }
  table.SetEntry(ended.job, *entry);
  return entry;
}

void Deliveries::MarkRead(Table& table, JobId job) {
  std::optional<QueueEntry> entry = table.Entry(job);
  if (entry && !std::exchange(entry->read, true)) table.SetEntry(job, *entry);
}

void Deliveries::Hold(const Lease& lease) {
  Forget(lease.job);
  leases_[lease.job] = lease;
  by_consumer_.emplace(lease.consumer, lease.job);
  by_deadline_.emplace(lease.until, lease.job);
}

bool Deliveries::Renew(const Ticket& ticket, Time until) {
  const auto found = leases_.find(ticket.job);
  if (found == leases_.end()) return false;
  Lease lease = found->second;
  if (lease.token != ticket.token || lease.consumer == 0) return false;
  lease.until = until;
  Hold(lease);
  return true;
}

void Deliveries::Forget(JobId job) {
  if (leases_.contains(job)) End(job);
}

Deliveries::Lease Deliveries::End(JobId job) {
  const Lease lease = leases_.extract(job).mapped();
  by_consumer_.erase({lease.consumer, job});
  by_deadline_.erase({lease.until, job});
  return lease;
}

std::vector<Deliveries::Lease> Deliveries::Expire(Time now) {
  std::vector<Lease> ended;
  while (NextDeadline() <= now) ended.push_back(End(by_deadline_.begin()->second));
  return ended;
}

std::vector<Deliveries::Lease> Deliveries::Leave(uint64_t consumer) {
  std::vector<Lease> ended;
  for (auto it = by_consumer_.lower_bound({consumer, 0});
       it != by_consumer_.end() && it->first == consumer;) {
    ended.push_back(End((it++)->second));
  }
  return ended;
}

Time Deliveries::NextDeadline() const {
  return by_deadline_.empty() ? Time::max() : by_deadline_.begin()->first;
}

}  // namespace treadle::scheduler
