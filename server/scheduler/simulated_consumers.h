// The result queues of the simulation, with consumers that are slow, leave, and speak too late. It
// checks that each outcome is acknowledged once, and by a consumer to whom it was delivered.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <random>
#include <vector>

#include "server/scheduler/deliveries.h"

namespace treadle::scheduler {

class SimulatedConsumers final : private Deliveries::Table {
 public:
  explicit SimulatedConsumers(std::mt19937& random) : random_(random) {}

  void OnFinish(const Finish& finish) {
    const QueueEntry entry = QueueEntry::For(finish);
    EXPECT_EQ(entry.queue.empty(), !finish.policy.durable);
    if (entry.queue.empty()) return;
    entries_[finish.job] = entry;
    open_[finish.job] = {.number = ++last_outcome_};
  }

  void OnRetry(JobId job) {
    entries_.erase(job);
    open_.erase(job);
    deliveries_->Forget(job);
  }

  // Consumers keep what they were given.
  void Restart(Time now) {
    deliveries_.emplace(/*max_deliveries=*/3, random_());
    for (auto& [job, outcome] : open_) {
      outcome.leased_until = Time::min();
      const QueueEntry& entry = entries_.at(job);
      if (entry.held_until) deliveries_->Hold({.job = job, .token = entry.token, .until = now});
    }
  }

  // While it is calm, they only take and acknowledge.
  void Step(Time now, bool calm) {
    PutBack(deliveries_->Expire(now));
    const uint32_t roll = random_() % 100;
    if (roll < 40) return Take(now);
    if (!calm && roll < 42) return Leave(1 + random_() % kConsumers);
    if (given_.empty()) return;
    std::swap(given_[random_() % given_.size()], given_.back());
    const Given given = given_.back();
    if (calm || roll < 85) {
      Acknowledge(given);
    } else {
      roll < 93 ? Postpone(given, now) : Renew(given, now);
    }
    if (calm || random_() % 4 != 0) given_.pop_back();
  }

  size_t unacknowledged() const { return open_.size(); }
  size_t late_requests() const { return late_requests_; }

 private:
  static constexpr uint64_t kConsumers = 3;
  static constexpr auto kLease = std::chrono::seconds(2);

  struct Outcome {
    uint64_t number = 0;
    uint64_t delivery = 0;  // Its latest.
    uint64_t consumer = 0;
    Time leased_until = Time::min();
  };

  struct Given {
    Deliveries::Ticket ticket;
    uint64_t outcome = 0;
    uint64_t delivery = 0;
  };

  std::optional<QueueEntry> Entry(JobId job) override {
    const auto found = entries_.find(job);
    return found == entries_.end() ? std::nullopt : std::optional(found->second);
  }
  void SetEntry(JobId job, const QueueEntry& entry) override { entries_.at(job) = entry; }

  void Take(Time now) {
    for (auto& [job, outcome] : open_) {
      const QueueEntry& entry = entries_.at(job);
      ASSERT_FALSE(entry.queue.empty()) << "an outcome has left its queue without its own ack";
      EXPECT_FALSE(entry.disposable()) << "a named queue's result could be removed";
      if (entry.held_until) continue;
      EXPECT_LE(outcome.leased_until, now) << "two consumers would hold it";
      outcome = {.number = outcome.number,
                 .delivery = ++last_delivery_,
                 .consumer = 1 + random_() % kConsumers,
                 .leased_until = now + kLease};
      const Deliveries::Lease lease =
          deliveries_->Deliver(*this, job, outcome.consumer, outcome.leased_until);
      deliveries_->Hold(lease);
      given_.push_back(
          {.ticket = {job, lease.token}, .outcome = outcome.number, .delivery = outcome.delivery});
      return;
    }
  }

  // The outcome, if it is unacknowledged and this is its latest delivery.
  Outcome* Latest(const Given& given) {
    const auto found = open_.find(given.ticket.job);
    const bool latest = found != open_.end() && found->second.delivery == given.delivery;
    late_requests_ += latest ? 0 : 1;
    return latest ? &found->second : nullptr;
  }

  void Acknowledge(const Given& given) {
    const bool counts = Latest(given) != nullptr;
    const bool settled = Deliveries::Acknowledge(*this, given.ticket);
    EXPECT_TRUE(settled || !counts);
    if (!settled) return;
    // Its consumer may repeat itself.
    EXPECT_EQ(acknowledged_.try_emplace(given.outcome, given.delivery).first->second,
              given.delivery)
        << "an outcome was acknowledged twice";
    EXPECT_TRUE(counts || !open_.contains(given.ticket.job)) << "it settled another delivery";
    open_.erase(given.ticket.job);
    deliveries_->Forget(given.ticket.job);
  }

  void Postpone(const Given& given, Time now) {
    Outcome* outcome = Latest(given);
    const auto lease = Deliveries::Postpone(*this, given.ticket, now + kLease, WallTime());
    ASSERT_EQ(lease.has_value(), outcome != nullptr);
    if (!lease) return;
    deliveries_->Hold(*lease);
    outcome->consumer = 0;
    outcome->leased_until = lease->until;
  }

  void Renew(const Given& given, Time now) {
    Outcome* outcome = Latest(given);
    const bool held = outcome != nullptr && outcome->consumer != 0 && outcome->leased_until > now;
    ASSERT_EQ(deliveries_->Renew(given.ticket, now + kLease), held);
    if (held) outcome->leased_until = now + kLease;
  }

  void Leave(uint64_t consumer) {
    for (auto& [job, outcome] : open_) {
      if (outcome.consumer == consumer) outcome.leased_until = Time::min();
    }
    PutBack(deliveries_->Leave(consumer));
  }

  void PutBack(const std::vector<Deliveries::Lease>& leases) {
    for (const Deliveries::Lease& lease : leases) deliveries_->PutBack(*this, lease);
  }

  std::mt19937& random_;
  std::optional<Deliveries> deliveries_;
  std::map<JobId, QueueEntry> entries_;
  std::map<JobId, Outcome> open_;  // Those that are neither acknowledged nor retried.
  std::vector<Given> given_;
  std::map<uint64_t, uint64_t> acknowledged_;  // Each outcome, with the delivery that did it.
  uint64_t last_outcome_ = 0;
  uint64_t last_delivery_ = 0;
  size_t late_requests_ = 0;
};

}  // namespace treadle::scheduler
