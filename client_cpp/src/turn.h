// Lets threads share a stream without waiting for each other beyond their deadlines.
#pragma once

#include <algorithm>
#include <mutex>

#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace treadle::detail {

// The lock is not held if the deadline came first.
inline std::unique_lock<std::timed_mutex> AwaitTurn(std::timed_mutex& mutex, absl::Time deadline) {
  return {mutex, absl::ToChronoTime(std::max(deadline, absl::Now()))};
}

}  // namespace treadle::detail
