#include "server/activity/wall_clock.h"

#include <atomic>
#include <chrono>

namespace treadle::activity {

Nanos ToWallTime(Nanos time) {
  constexpr Nanos kTolerance = kMillisecond;
  static std::atomic<Nanos> kept_offset = 0;
  while (true) {
    Nanos offset = kept_offset;
    // The clocks cannot be read at one instant, and the thread may lose its core between them.
    const Nanos before = Now();
    const Nanos wall =
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    const Nanos after = Now();
    if (after - before > kTolerance) continue;
    if (offset >= wall - after - kTolerance && offset <= wall - before + kTolerance) {
      return time + offset;
    }
    kept_offset.compare_exchange_strong(offset, wall - before);
  }
}

}  // namespace treadle::activity
