#include "server/engine/core/dispatcher.h"

#include <algorithm>

namespace treadle::engine {

Dispatcher::Dispatcher(Link& link, size_t workers)
    : link_(link), workers_(workers), slots_taken_(workers), reporter_([this] { ReportUsage(); }) {}

void Dispatcher::Send(Task task) {
  const MutexLock lock(mutex_);
  ready_.push(std::move(task));
  AdmitLocked();
}

void Dispatcher::SetGrant(const internal::Grant& grant) {
  const MutexLock lock(mutex_);
  grant_ = grant;
  grant_.set_slots(std::min<uint64_t>(grant.slots(), workers_));
  reported_.reset();
  AdmitLocked();
}

void Dispatcher::SetHold(HeldJobs hold) {
  const MutexLock lock(mutex_);
  ready_.SetHold(std::move(hold));
  AdmitLocked();
}

void Dispatcher::ReportAfresh() {
  const MutexLock lock(mutex_);
  reported_.reset();
  NoteChangeLocked();
}

std::optional<Task> Dispatcher::Continue() {
  const MutexLock lock(mutex_);
  if (BusyLocked() > grant_.slots() || ready_.empty() || !reclaimers_.empty()) return std::nullopt;
  --working_;
  Task next = PopLocked();
  NoteChangeLocked();
  return next;
}

size_t Dispatcher::PickSlot(size_t preferred) {
  const MutexLock lock(mutex_);
  const size_t slot_number = slots_taken_[preferred]
                                 ? std::ranges::find(slots_taken_, false) - slots_taken_.begin()
                                 : preferred;
  slots_taken_.at(slot_number) = true;
  return slot_number;
}

void Dispatcher::Release(size_t slot_number, Holder holder) {
  const MutexLock lock(mutex_);
  slots_taken_[slot_number] = false;
  CountLocked(holder, -1);
  AdmitLocked();
}

void Dispatcher::ReleaseLease() {
  const MutexLock lock(mutex_);
  --leased_;
  AdmitLocked();
}

void Dispatcher::SetLending(bool lending) {
  const MutexLock lock(mutex_);
  lending_ += lending ? 1 : -1;
  AdmitLocked();
}

void Dispatcher::CountLocked(Holder holder, int change) {
  (holder == Holder::kLease ? leased_ : working_) += change;
  if (holder == Holder::kLender) lending_ += change;
}

bool Dispatcher::HasRoomLocked(Holder holder) const {
  return BusyLocked() < grant_.slots() || (holder == Holder::kLease && leased_ < lending_) ||
         (holder == Holder::kLender && lending_ < leased_ && working_ < workers_);
}

bool Dispatcher::Reclaim(const concurrent::Context& context, Holder holder) {
  concurrent::Channel<std::monostate> admitted(1);
  if (const MutexLock lock(mutex_); true) {
    reclaimers_.push_back({.admitted = &admitted, .holder = holder});
    AdmitLocked();
  }
  auto slot = admitted.ReceiveCase();
  auto ended = context.DoneCase();
  concurrent::Select({&slot, &ended});
  const MutexLock lock(mutex_);
  const bool gave_up =
      std::erase_if(reclaimers_, [&](const Reclaimer& it) { return it.admitted == &admitted; }) > 0;
  NoteChangeLocked();
  return !gave_up;
}

bool Dispatcher::Contended() const {
  const MutexLock lock(mutex_);
  ++visits_;
  return ContendedLocked();
}

bool Dispatcher::HasWaitingTasks() const {
  const MutexLock lock(mutex_);
  return !ready_.empty() || !reclaimers_.empty();
}

std::pair<uint64_t, bool> Dispatcher::Visits() const {
  const MutexLock lock(mutex_);
  return {visits_, BusyLocked() > 0};
}

bool Dispatcher::ContendedLocked() const {
  return !ready_.empty() || !reclaimers_.empty() || BusyLocked() > grant_.slots();
}

bool Dispatcher::IsLeaseContended(int priority) const {
  const MutexLock lock(mutex_);
  if (leased_ <= lending_) {
    return std::ranges::find(reclaimers_, Holder::kLease, &Reclaimer::holder) != reclaimers_.end();
  }
  return !reclaimers_.empty() || BusyLocked() > grant_.slots() || ready_.HasAtLeast(priority);
}

std::optional<size_t> Dispatcher::BusyUnlessContended() const {
  const MutexLock lock(mutex_);
  if (ContendedLocked()) return std::nullopt;
  return BusyLocked() + workers_ - grant_.slots();
}

bool Dispatcher::Shared() const {
  const MutexLock lock(mutex_);
  return grant_.shared();
}

void Dispatcher::AdmitLocked() {
  for (auto it = reclaimers_.begin(); it != reclaimers_.end();) {
    if (!HasRoomLocked(it->holder)) {
      ++it;
      continue;
    }
    CountLocked(it->holder, +1);
    ++visits_;
    it->admitted->TrySend({});
    reclaimers_.erase(it);
    it = reclaimers_.begin();  // A lender makes room for a lease.
  }
  while (HasRoomLocked(Holder::kWorker) && !ready_.empty()) admitted_.Send(PopLocked());
  NoteChangeLocked();
}

Task Dispatcher::PopLocked() {
  Task task = std::move(ready_.front());
  ready_.pop();
  ++visits_;
  ++working_;
  return task;
}

void Dispatcher::NoteChangeLocked() {
  if (!grant_.shared() && grant_.number() != 0) return;
  const size_t busy = std::min(BusyLocked(), workers_);
  const std::pair usage(busy, std::min(ready_.size() + reclaimers_.size(), workers_ - busy));
  if (std::exchange(reported_, usage) != usage) changed_.TrySend({});
}

// On a thread of its own: a report may have to wait, and an engine whose workers are all frozen
// must still give up the slots that it is not using.
void Dispatcher::ReportUsage() {
  while (true) {
    changed_.Receive();
    internal::Report report;
    {
      const MutexLock lock(mutex_);
      report.mutable_usage()->set_grant(grant_.number());
      report.mutable_usage()->set_busy(std::min(BusyLocked(), workers_));
      report.mutable_usage()->set_ready(ready_.size() + reclaimers_.size());
    }
    link_.Send(std::move(report));
  }
}

}  // namespace treadle::engine
