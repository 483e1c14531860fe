#include "server/engine/parallel/pool.h"

#include <algorithm>

#include "server/engine/parallel/stepper.h"
#include "server/engine/routines/fleet.h"

namespace treadle::engine::parallel {

using concurrent::Deadline;
using routines::Carrier;

namespace {

std::unique_lock<std::mutex> Lock(std::mutex& mutex) {
  concurrent::LockSoon(mutex);
  return {mutex, std::adopt_lock};
}

}  // namespace

Pool::Pool(std::shared_ptr<routines::Family> family, py::object enter)
    : family_(std::move(family)),
      fleet_(routines::Fleet::Of(family_->host())),
      stations_(family_->host().slots.size()),
      enter_(std::move(enter)) {}

Pool::Stepper* Pool::CurrentStepper() {
  Stepper* stepper = Stepper::Running();
  return stepper != nullptr && &stepper->pool() == this ? stepper : nullptr;
}

void Pool::Post(Work work) {
  if (Stepper* stepper = CurrentStepper()) return stepper->HoldBack(std::move(work));
  std::unique_lock lock = Lock(mutex_);
  if (!closed_) ready_.push_back(std::move(work));
  StaffAndUnlock(lock);
}

Pool::Alarm Pool::PostAt(Deadline when, Work work) {
  std::unique_lock lock = Lock(mutex_);
  const Alarm alarm(when, ++alarms_set_);
  if (!closed_) alarms_.emplace_hint(alarms_.end(), alarm, std::move(work));
  if (CurrentStepper() == nullptr) StaffAndUnlock(lock);
  return alarm;
}

void Pool::Cancel(Alarm alarm) {
  Work dropped;  // Let go outside the lock.
  const std::unique_lock lock = Lock(mutex_);
  if (const auto found = alarms_.find(alarm); found != alarms_.end()) {
    dropped = std::move(found->second);
    alarms_.erase(found);
  }
}

void Pool::Watch(int fd, py::object poll) {
  std::unique_lock lock(mutex_);
  if (closed_ || watched_ >= 0) return;
  watched_ = fd;
  poll_ = std::move(poll);
  for (Stepper* stepper : steppers_) stepper->Ring();
  StaffAndUnlock(lock);
}

void Pool::HoldUntil(Deadline when) {
  const std::scoped_lock lock(mutex_);
  held_until_ = when;
  for (Stepper* stepper : steppers_) stepper->Ring();
}

void Pool::Close() {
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
    stepper->Ring();
    stepper->InterruptSoon();
  }
}

bool Pool::HasStepFrom(Deadline time) {
  const std::unique_lock lock = Lock(mutex_);
  return std::ranges::any_of(steppers_, [&](const Stepper* it) { return it->began() <= time; });
}

Pool::Step Pool::CurrentStep() {
  const Stepper* stepper = Stepper::Running();
  return stepper == nullptr ? Step{} : Step{.stepper = stepper, .began = stepper->began()};
}

Deadline Pool::NextAlarmLocked() const {
  return alarms_.empty() ? concurrent::kNever : alarms_.begin()->first.first;
}

void Pool::StaffAndUnlock(std::unique_lock<std::mutex>& lock) {
  // When an idle stepper must be awake. Zero is at once, and it is also what nothing holds until.
  const Deadline needed = std::max(ready_.empty() ? NextAlarmLocked() : Deadline(), held_until_);
  Station* idle = nullptr;
  Carrier* vacant = nullptr;
  bool covered = closed_ || (needed == concurrent::kNever && watched_ < 0);
  if (covered) return lock.unlock();
  fleet_.ForEachInUse(family_->job(), [&](Carrier& carrier) {
    Station& station = stations_[carrier.number()];
    covered |= station.idle_until && *station.idle_until <= needed;
    if (station.idle_until && idle == nullptr) idle = &station;
    if (station.stepper == nullptr && !station.reserved && vacant == nullptr) vacant = &carrier;
  });
  if (!covered && idle != nullptr) {
    idle->idle_until.reset();
    idle->stepper->Ring();
  }
  if (covered || idle != nullptr || vacant == nullptr) return lock.unlock();

  stations_[vacant->number()].reserved = true;
  lock.unlock();
  std::unique_ptr<routines::Fiber> stepper =
      std::make_unique<Stepper>(shared_from_this(), vacant->number());
  if (family_->TryStart(stepper, vacant)) return;
  const std::scoped_lock again(*lock.mutex());
  stations_[vacant->number()].reserved = false;
}

}  // namespace treadle::engine::parallel
