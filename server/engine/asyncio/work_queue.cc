#include "server/engine/asyncio/work_queue.h"

#include <algorithm>

#include "server/engine/asyncio/stepper.h"
#include "server/engine/fibers/carrier_pool.h"

namespace treadle::engine::asyncio {

using concurrent::Deadline;
using fibers::Carrier;

namespace {

std::unique_lock<std::mutex> Lock(std::mutex& mutex) {
  concurrent::LockSoon(mutex);
  return {mutex, std::adopt_lock};
}

}  // namespace

WorkQueue::WorkQueue(std::shared_ptr<fibers::FiberGroup> fiber_group, py::object enter)
    : fiber_group_(std::move(fiber_group)),
      carrier_pool_(fibers::CarrierPool::Of(fiber_group_->owner().engine)),
      entries_(carrier_pool_.capacity()),
      enter_(std::move(enter)) {}

WorkQueue::Stepper* WorkQueue::CurrentStepper() {
  Stepper* stepper = Stepper::Running();
  return stepper != nullptr && &stepper->queue() == this ? stepper : nullptr;
}

void WorkQueue::Post(Work work) {
  if (Stepper* stepper = CurrentStepper()) return stepper->HoldBack(std::move(work));
  std::unique_lock lock = Lock(mutex_);
  if (!closed_) ready_.push_back(std::move(work));
  WakeAndUnlock(lock);
}

WorkQueue::Alarm WorkQueue::PostAt(Deadline when, Work work) {
  std::unique_lock lock = Lock(mutex_);
  const Alarm alarm(when, ++alarms_set_);
  if (!closed_) alarms_.emplace_hint(alarms_.end(), alarm, std::move(work));
  if (CurrentStepper() == nullptr) WakeAndUnlock(lock);
  return alarm;
}

void WorkQueue::Cancel(Alarm alarm) {
  Work dropped;  // Let go outside the lock.
  const std::unique_lock lock = Lock(mutex_);
  if (const auto found = alarms_.find(alarm); found != alarms_.end()) {
    dropped = std::move(found->second);
    alarms_.erase(found);
  }
}

void WorkQueue::Watch(int fd, py::object poll) {
  std::unique_lock lock(mutex_);
  if (closed_ || watched_ >= 0) return;
  watched_ = fd;
  poll_ = std::move(poll);
  for (Stepper* stepper : steppers_) stepper->Notify();
  WakeAndUnlock(lock);
}

void WorkQueue::HoldUntil(Deadline when) {
  const std::scoped_lock lock(mutex_);
  held_until_ = when;
  for (Stepper* stepper : steppers_) stepper->Notify();
}

void WorkQueue::Close() {
  std::deque<Work> ready;  // Let go outside the lock.
  absl::btree_map<Alarm, Work> alarms;
  py::object enter;
  py::object poll;
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  ready.swap(ready_);
  alarms.swap(alarms_);
  std::swap(enter, enter_);
  std::swap(poll, poll_);
  for (Stepper* stepper : steppers_) {
    stepper->Notify();
    stepper->InterruptSoon();
  }
}

bool WorkQueue::HasStepFrom(Deadline time) {
  const std::unique_lock lock = Lock(mutex_);
  return std::ranges::any_of(steppers_, [&](const Stepper* it) { return it->began() <= time; });
}

WorkQueue::Step WorkQueue::CurrentStep() {
  const Stepper* stepper = Stepper::Running();
  return stepper == nullptr ? Step{} : Step{.stepper = stepper, .began = stepper->began()};
}

Deadline WorkQueue::NextAlarmLocked() const {
  return alarms_.empty() ? concurrent::kNever : alarms_.begin()->first.first;
}

void WorkQueue::WakeAndUnlock(std::unique_lock<std::mutex>& lock) {
  // When an idle stepper must be awake. Zero is at once, and it is also what nothing holds until.
  const Deadline needed = std::max(ready_.empty() ? NextAlarmLocked() : Deadline(), held_until_);
  CarrierEntry* idle = nullptr;
  Carrier* vacant = nullptr;
  bool covered = closed_ || (needed == concurrent::kNever && watched_ < 0);
  if (covered) return lock.unlock();
  carrier_pool_.ForEachInUse(fiber_group_->owner().job, [&](Carrier& carrier) {
    CarrierEntry& entry = entries_[carrier.number()];
    covered |= entry.idle_until && *entry.idle_until <= needed;
    if (entry.idle_until && idle == nullptr) idle = &entry;
    if (entry.stepper == nullptr && !entry.reserved && vacant == nullptr) vacant = &carrier;
  });
  if (!covered && idle != nullptr) {
    idle->idle_until.reset();
    idle->stepper->Notify();
  }
  if (covered || idle != nullptr || vacant == nullptr) return lock.unlock();

  entries_[vacant->number()].reserved = true;
  lock.unlock();
  std::unique_ptr<fibers::Fiber> stepper =
      std::make_unique<Stepper>(shared_from_this(), vacant->number());
  if (fiber_group_->TryStart(stepper, vacant)) return;
  const std::scoped_lock again(*lock.mutex());
  entries_[vacant->number()].reserved = false;
}

}  // namespace treadle::engine::asyncio
