#include "server/concurrent/waiter.h"

#include <pthread.h>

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
  } else if (!woken_) {
    // conda-forge's libstdc++ has wait_until() wait on the wall clock, which may be set back.
    const int64_t ns = std::chrono::nanoseconds(deadline.time_since_epoch()).count();
    const timespec until{.tv_sec = ns / 1'000'000'000, .tv_nsec = ns % 1'000'000'000};
    pthread_cond_clockwait(changed_.native_handle(), mutex_.native_handle(), CLOCK_MONOTONIC,
                           &until);
  }
  woken_ = false;
}

void ThreadWaiter::Wake() {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

}  // namespace treadle::concurrent
