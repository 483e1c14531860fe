#pragma once

#include "server/activity/span.h"

namespace treadle::activity {

// A time of steady_clock, in nanoseconds since 1970 by the wall clock as it is set now, to within
// two milliseconds. The answer for one time changes only when somebody sets the clock, so that
// spans from different requests can be compared. Thread-safe.
Nanos ToWallTime(Nanos time);

}  // namespace treadle::activity
