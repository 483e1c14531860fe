#include "server/concurrent/waiter.h"

#include <algorithm>
#include <utility>

namespace treadle::concurrent {
namespace {

thread_local Waiter* installed = nullptr;

}  // namespace

Clock::duration Seconds(double seconds) {
  constexpr double kCentury = 100.0 * 365 * 24 * 3600;
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::clamp(seconds, 0.0, kCentury)));
}

Waiter::Scope::Scope(Waiter& waiter) : previous_(std::exchange(installed, &waiter)) {}

Waiter::Scope::~Scope() { installed = previous_; }

Waiter& Waiter::Current() {
  thread_local ThreadWaiter fallback;
  return installed != nullptr ? *installed : fallback;
}

void ThreadWaiter::Park(Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (deadline == kNever) {
    changed_.wait(lock, [this] { return woken_; });
  } else {
    changed_.wait_until(lock, deadline, [this] { return woken_; });
  }
  woken_ = false;
}

void ThreadWaiter::Wake() {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

}  // namespace treadle::concurrent
