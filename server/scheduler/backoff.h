#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <random>

namespace treadle::scheduler {

// The pause before retry number `retry`, from 1: 0.1 s, doubling up to 30 s, less up to half at
// random so that things which failed together do not retry together.
template <typename Random>
std::chrono::steady_clock::duration Backoff(uint32_t retry, Random& random) {
  const int64_t full = std::min<int64_t>(int64_t{50'000} << std::min(retry, 10U), 30'000'000);
  return std::chrono::microseconds(std::uniform_int_distribution(full / 2, full)(random));
}

}  // namespace treadle::scheduler
