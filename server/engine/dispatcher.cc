#include "server/engine/dispatcher.h"

#include <algorithm>

namespace treadle::engine {

Dispatcher::Dispatcher(Link& link, size_t workers)
    : link_(link), workers_(workers), seats_taken_(workers), reporter_([this] { ReportUsage(); }) {}

void Dispatcher::Send(Task task) {
  const std::scoped_lock lock(mutex_);
  ready_.push(std::move(task));
  AdmitLocked();
}

void Dispatcher::SetGrant(const internal::Grant& grant) {
  const std::scoped_lock lock(mutex_);
  grant_ = grant;
  grant_.set_slots(std::min<uint64_t>(grant.slots(), workers_));
  reported_.reset();
  AdmitLocked();
}

void Dispatcher::ReportAfresh() {
  const std::scoped_lock lock(mutex_);
  reported_.reset();
  NoteChangeLocked();
}

std::optional<Task> Dispatcher::Continue() {
  const std::scoped_lock lock(mutex_);
  if (busy_ > grant_.slots() || ready_.empty() || !reclaimers_.empty()) return std::nullopt;
  --busy_;
  Task next = PopLocked();
  NoteChangeLocked();
  return next;
}

size_t Dispatcher::TakeSeat(size_t preferred) {
  const std::scoped_lock lock(mutex_);
  const size_t seat = seats_taken_[preferred]
                          ? std::ranges::find(seats_taken_, false) - seats_taken_.begin()
                          : preferred;
  seats_taken_.at(seat) = true;
  return seat;
}

void Dispatcher::Release(size_t seat) {
  const std::scoped_lock lock(mutex_);
  seats_taken_[seat] = false;
  --busy_;
  AdmitLocked();
}

bool Dispatcher::Reclaim(const concurrent::Context& context) {
  concurrent::Channel<std::monostate> admitted(1);
  if (const std::scoped_lock lock(mutex_); true) {
    reclaimers_.push_back(&admitted);
    AdmitLocked();
  }
  auto slot = admitted.ReceiveCase();
  auto ended = context.DoneCase();
  concurrent::Select({&slot, &ended});
  const std::scoped_lock lock(mutex_);
  const bool gave_up = std::erase(reclaimers_, &admitted) > 0;
  NoteChangeLocked();
  return !gave_up;
}

bool Dispatcher::Contended() const {
  const std::scoped_lock lock(mutex_);
  return ContendedLocked();
}

bool Dispatcher::ContendedLocked() const {
  return !ready_.empty() || !reclaimers_.empty() || busy_ > grant_.slots();
}

std::optional<size_t> Dispatcher::BusyUnlessContended() const {
  const std::scoped_lock lock(mutex_);
  if (ContendedLocked()) return std::nullopt;
  return busy_ + workers_ - grant_.slots();
}

bool Dispatcher::Shared() const {
  const std::scoped_lock lock(mutex_);
  return grant_.shared();
}

void Dispatcher::AdmitLocked() {
  for (; busy_ < grant_.slots() && !reclaimers_.empty(); reclaimers_.pop_front()) {
    ++busy_;
    reclaimers_.front()->TrySend({});
  }
  while (busy_ < grant_.slots() && !ready_.empty()) admitted_.Send(PopLocked());
  NoteChangeLocked();
}

Task Dispatcher::PopLocked() {
  Task task = std::move(ready_.front());
  ready_.pop();
  ++busy_;
  return task;
}

void Dispatcher::NoteChangeLocked() {
  if (!grant_.shared() && grant_.number() != 0) return;
  const std::pair usage(busy_, std::min(ready_.size() + reclaimers_.size(), workers_ - busy_));
  if (std::exchange(reported_, usage) != usage) changed_.TrySend({});
}

// On a thread of its own: a report may have to wait, and an engine whose workers are all frozen
// must still give up the slots that it is not using.
void Dispatcher::ReportUsage() {
  while (true) {
    changed_.Receive();
    internal::Report report;
    {
      const std::scoped_lock lock(mutex_);
      report.mutable_usage()->set_grant(grant_.number());
      report.mutable_usage()->set_busy(busy_);
      report.mutable_usage()->set_ready(ready_.size() + reclaimers_.size());
    }
    link_.Send(std::move(report));
  }
}

}  // namespace treadle::engine
