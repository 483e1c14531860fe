#include "server/engine/asyncio/stepper.h"

#include "server/engine/fibers/carrier_pool.h"
#include "server/engine/routines/binding.h"

namespace treadle::engine::asyncio {
namespace {

using concurrent::Clock;
using concurrent::Deadline;

// How long it goes from step to step before other fibers, and descriptors, have their turn.
constexpr auto kTimeSlice = std::chrono::microseconds(500);

thread_local fibers::Fiber* running_stepper = nullptr;

}  // namespace

WorkQueue::Stepper* WorkQueue::Stepper::Running() {
  return Current() == running_stepper ? static_cast<Stepper*>(running_stepper) : nullptr;
}

void WorkQueue::Stepper::Run() noexcept {
  PyErr_Clear();
  std::unique_lock lock(queue_->mutex_);
  queue_->entries_[reservation_].reserved = false;
  if (Current() == nullptr || queue_->closed_ || !ClaimCarrierLocked()) return;
  queue_->steppers_.insert(this);
  const py::object enter = queue_->enter_;
  lock.unlock();

  Unraisable([&] { enter(); });
  OnResume();
  yield_at_ = Clock::now() + kTimeSlice;
  while (std::optional<Work> work = Next()) {
    AcknowledgeInterrupt();
    work->run(*work);
    work.reset();
    began_.store(concurrent::kNever, std::memory_order_release);
    if (Current() == nullptr) return;  // It has forked.
  }
  poll_ = {};
  OnSuspend(/*parks=*/false);
  running_stepper = nullptr;
  lock.lock();
  queue_->steppers_.erase(this);
  LeaveCarrierLocked();
  queue_->WakeAndUnlock(lock);
}

std::optional<Work> WorkQueue::Stepper::Next() {
  for (WorkQueue& queue = *queue_;;) {
    Deadline now = Clock::now();
    const bool rested = now >= yield_at_;
    if (rested) {
      Yield();
      Poll();
      now = Clock::now();
      yield_at_ = now + kTimeSlice;
    }
    concurrent::LockSoon(queue.mutex_);
    std::unique_lock lock(queue.mutex_, std::adopt_lock);
    if (queue.closed_ || fiber_group().ended()) {
      std::unique_lock held_back(outbox_mutex_);
      const std::vector<Work> dropped = std::move(outbox_);
      held_back.unlock();
      lock.unlock();
      return std::nullopt;
    }
    FlushLocked();
    if (!ClaimCarrierLocked() || (rested && !queue.carrier_pool_.IsInUse(carrier())))
      return std::nullopt;
    if (!poll_) poll_ = queue.poll_;
    CarrierEntry& entry = queue.entries_[carrier().number()];
    entry.idle_until.reset();
    const bool held = now < queue.held_until_;
    while (!held && !queue.alarms_.empty() && queue.alarms_.begin()->first.first <= now) {
      queue.ready_.push_back(std::move(queue.alarms_.begin()->second));
      queue.alarms_.erase(queue.alarms_.begin());
    }
    if (!held && !queue.ready_.empty()) {
      Work work = std::move(queue.ready_.front());
      queue.ready_.pop_front();
      began_.store(Clock::now(), std::memory_order_release);
      queue.WakeAndUnlock(lock);
      return work;
    }
    const Deadline until = held ? queue.held_until_ : queue.NextAlarmLocked();
    const int watched = queue.watched_;
    entry.idle_until = until;
    lock.unlock();
    Idle(until, watched);
  }
}

void WorkQueue::Stepper::Idle(Deadline until, int watched) {
  auto notified = wakeup_.ReceiveCase();
  std::optional<fibers::Poller::Readiness> readable;
  if (watched >= 0) readable.emplace(carrier().poller(), watched, /*writing=*/false);
  const std::array<concurrent::Case*, 2> cases{&notified, readable ? &*readable : nullptr};
  SetWaitIsJobLocal(false);
  const int chosen = Select(cases, until, *this);
  AcknowledgeInterrupt();
  if (chosen == 1) Poll();
}

void WorkQueue::Stepper::Poll() {
  if (poll_) Unraisable([&] { poll_(); });
}

void WorkQueue::Stepper::HoldBack(Work work) {
  const std::scoped_lock lock(outbox_mutex_);
  outbox_.push_back(std::move(work));
}

void WorkQueue::Stepper::FlushLocked() {
  const std::scoped_lock lock(outbox_mutex_);
  if (queue_->closed_) return;
  for (Work& work : outbox_) queue_->ready_.push_back(std::move(work));
  outbox_.clear();
}

bool WorkQueue::Stepper::ClaimCarrierLocked() {
  Stepper*& holder = queue_->entries_[carrier().number()].stepper;
  if (holder == nullptr) holder = this;
  return holder == this;
}

void WorkQueue::Stepper::LeaveCarrierLocked() {
  CarrierEntry& entry = queue_->entries_[carrier().number()];
  if (entry.stepper == this) entry = {.reserved = entry.reserved};
}

void WorkQueue::Stepper::OnResume() {
  running_stepper = this;
  carrier().Observe(this);
}

void WorkQueue::Stepper::OnSuspend(bool parks) {
  carrier().Observe(nullptr);
  if (began() == concurrent::kNever && parks) return;
  std::unique_lock lock(queue_->mutex_);
  FlushLocked();
  if (parks) LeaveCarrierLocked();
  queue_->WakeAndUnlock(lock);
}

void WorkQueue::Stepper::OnHeldUp() {
  std::unique_lock lock(queue_->mutex_);
  FlushLocked();
  queue_->WakeAndUnlock(lock);
}

}  // namespace treadle::engine::asyncio
