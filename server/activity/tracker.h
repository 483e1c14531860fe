// Turns what is known of one thread into spans. No I/O; not thread-safe.
//
// The thread's CPU clock is exact at its own marks, and whenever a sample finds it asleep. Between
// two such points the clock says how long the thread was off its core. That time is put next to the
// ends at which it was seen asleep, but never across a sample that found it runnable. The rest is
// running: what is missing from its CPU time was spent waiting for a core.
#pragma once

#include <optional>
#include <vector>

#include "server/activity/span.h"
#include "server/wire/page.h"

namespace treadle::activity {

// A look at a thread from outside.
struct Sample {
  Nanos time = 0;
  Nanos cpu = 0;  // Behind by up to a tick of the kernel's if it is running.
  v1::Cause asleep = v1::CAUSE_UNSPECIFIED;
  uint64_t item_plus_one = 0;
};

// Each method appends the spans that it has settled. They are contiguous while the thread has a
// job, and have no worker yet. A time that goes back is taken as the one before it.
class Tracker {
 public:
  void OnMark(const wire::Mark& mark, bool gil_on, std::vector<Span>& settled);
  void OnSample(const Sample& sample, std::vector<Span>& settled);
  // Settles all up to `now`, as if the thread had stayed as it was last seen.
  void Conclude(Nanos now, std::vector<Span>& settled);

  bool busy() const { return job_ != 0; }
  // Up to when it has settled.
  Nanos settled_until() const { return anchor_.time; }

 private:
  // Samples since the anchor that found the thread runnable.
  struct Streak {
    Nanos first = 0;
    Sample last;
  };

  void Settle(Sample end, std::vector<Span>& settled);

  uint64_t job_ = 0;
  v1::Phase phase_ = v1::PHASE_UNSPECIFIED;
  bool sleeping_ = false;
  bool collecting_ = false;
  bool seen_asleep_ = false;  // Since the last mark.
  Sample anchor_;
  std::optional<Streak> streak_;
  v1::Cause last_cause_ = v1::CAUSE_LOCK;  // Stands in for that of a nap which no sample saw.
};

}  // namespace treadle::activity
