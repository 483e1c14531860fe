#include "server/concurrent/timer.h"

#include <utility>

namespace treadle::concurrent {

bool Timer::Firing::TryLocked() {
  const Deadline now = Clock::now();
  if (now < timer_.next_) return false;
  due = timer_.next_;
  const Clock::duration period = timer_.period_;
  timer_.next_ = period.count() == 0 ? kNever : due + (((now - due) / period + 1) * period);
  return true;
}

bool Timer::Set(Deadline next, Clock::duration period) {
  const std::scoped_lock lock(mutex_);
  period_ = period;
  waiting_.WakeAll();
  return std::exchange(next_, next) != kNever;
}

Deadline Timer::next() const {
  const std::scoped_lock lock(mutex_);
  return next_;
}

}  // namespace treadle::concurrent
