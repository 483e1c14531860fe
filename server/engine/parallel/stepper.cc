#include "server/engine/parallel/stepper.h"

#include "server/engine/routines/binding.h"
#include "server/engine/routines/fleet.h"

namespace treadle::engine::parallel {
namespace {

using concurrent::Clock;
using concurrent::Deadline;

// How long it goes from step to step before other fibers, and descriptors, have their turn.
constexpr auto kStint = std::chrono::microseconds(500);

thread_local routines::Fiber* running_stepper = nullptr;

}  // namespace

Pool::Stepper* Pool::Stepper::Running() {
  return Current() == running_stepper ? static_cast<Stepper*>(running_stepper) : nullptr;
}

void Pool::Stepper::Run() noexcept {
  PyErr_Clear();
  std::unique_lock lock(pool_->mutex_);
  pool_->stations_[reservation_].reserved = false;
  if (Current() == nullptr || pool_->closed_ || !ClaimStationLocked()) return;
  pool_->steppers_.insert(this);
  const py::object enter = pool_->enter_;
  lock.unlock();

  routines::Unraisable([&] { enter(); });
  OnResume();
  yield_at_ = Clock::now() + kStint;
  while (std::optional<Work> work = Next()) {
    Heed();
    work->run(*work);
    work.reset();
    began_.store(concurrent::kNever, std::memory_order_release);
    if (Current() == nullptr) return;  // It has forked.
  }
  poll_ = {};
  OnSuspend(/*parks=*/false);
  running_stepper = nullptr;
  lock.lock();
  pool_->steppers_.erase(this);
  LeaveStationLocked();
  pool_->StaffAndUnlock(lock);
}

std::optional<Work> Pool::Stepper::Next() {
  for (Pool& pool = *pool_;;) {
    Deadline now = Clock::now();
    const bool rested = now >= yield_at_;
    if (rested) {
      Yield();
      Poll();
      now = Clock::now();
      yield_at_ = now + kStint;
    }
    concurrent::LockSoon(pool.mutex_);
    std::unique_lock lock(pool.mutex_, std::adopt_lock);
    if (pool.closed_ || family().ended()) {
      std::unique_lock held_back(outbox_mutex_);
      const std::vector<Work> dropped = std::move(outbox_);
      held_back.unlock();
      lock.unlock();
      return std::nullopt;
    }
    FlushLocked();
    if (!ClaimStationLocked() || (rested && !pool.fleet_.IsInUse(carrier()))) return std::nullopt;
    if (!poll_) poll_ = pool.poll_;
    Station& station = pool.stations_[carrier().number()];
    station.idle_until.reset();
    const bool held = now < pool.held_until_;
    while (!held && !pool.alarms_.empty() && pool.alarms_.begin()->first.first <= now) {
      pool.ready_.push_back(std::move(pool.alarms_.begin()->second));
      pool.alarms_.erase(pool.alarms_.begin());
    }
    if (!held && !pool.ready_.empty()) {
      Work work = std::move(pool.ready_.front());
      pool.ready_.pop_front();
      began_.store(Clock::now(), std::memory_order_release);
      pool.StaffAndUnlock(lock);
      return work;
    }
    const Deadline until = held ? pool.held_until_ : pool.NextAlarmLocked();
    const int watched = pool.watched_;
    station.idle_until = until;
    lock.unlock();
    Idle(until, watched);
  }
}

void Pool::Stepper::Idle(Deadline until, int watched) {
  auto rung = bell_.ReceiveCase();
  std::optional<routines::Poller::Readiness> readable;
  if (watched >= 0) readable.emplace(carrier().poller(), watched, /*writing=*/false);
  const std::array<concurrent::Case*, 2> cases{&rung, readable ? &*readable : nullptr};
  SetWaitsOnKin(false);
  const int chosen = Select(cases, until, *this);
  Heed();
  if (chosen == 1) Poll();
}

void Pool::Stepper::Poll() {
  if (poll_) routines::Unraisable([&] { poll_(); });
}

void Pool::Stepper::HoldBack(Work work) {
  const std::scoped_lock lock(outbox_mutex_);
  outbox_.push_back(std::move(work));
}

void Pool::Stepper::FlushLocked() {
  const std::scoped_lock lock(outbox_mutex_);
  if (pool_->closed_) return;
  for (Work& work : outbox_) pool_->ready_.push_back(std::move(work));
  outbox_.clear();
}

bool Pool::Stepper::ClaimStationLocked() {
  Stepper*& holder = pool_->stations_[carrier().number()].stepper;
  if (holder == nullptr) holder = this;
  return holder == this;
}

void Pool::Stepper::LeaveStationLocked() {
  Station& station = pool_->stations_[carrier().number()];
  if (station.stepper == this) station = {.reserved = station.reserved};
}

void Pool::Stepper::OnResume() {
  running_stepper = this;
  carrier().Attend(this);
}

void Pool::Stepper::OnSuspend(bool parks) {
  carrier().Attend(nullptr);
  if (began() == concurrent::kNever && parks) return;
  std::unique_lock lock(pool_->mutex_);
  FlushLocked();
  if (parks) LeaveStationLocked();
  pool_->StaffAndUnlock(lock);
}

void Pool::Stepper::OnHeldUp() {
  std::unique_lock lock(pool_->mutex_);
  FlushLocked();
  pool_->StaffAndUnlock(lock);
}

}  // namespace treadle::engine::parallel
