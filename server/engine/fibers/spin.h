// The short wait that comes before a sleep in the kernel, which costs tens of microseconds to end.
#pragma once

#include <sched.h>

#include "server/concurrent/waiter.h"

namespace treadle::engine::fibers {

// Returns whether either function has returned true. `is_over` must be cheap. `look_around` gets
// the time, and is called about once a microsecond, when the core is also offered to others.
template <typename IsOver, typename LookAround>
bool SpinUntil(IsOver is_over, LookAround look_around) {
  constexpr auto kSpinTime = std::chrono::microseconds(50);
  for (const concurrent::Deadline until = concurrent::Clock::now() + kSpinTime;; sched_yield()) {
    for (int i = 0; i < 32; ++i) {
      if (is_over()) return true;
      concurrent::Relax();
    }
    const concurrent::Deadline now = concurrent::Clock::now();
    if (look_around(now) || is_over()) return true;
    if (now >= until) return false;
  }
}

}  // namespace treadle::engine::fibers
