// Says how parallel a job has been, and why not more.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "server/activity/span.h"

namespace treadle::activity {

struct Subject {
  uint64_t job = 0;
  // It has work for more than one worker.
  bool has_items = false;
  size_t workers = 1;
  uint64_t items = UINT64_MAX;  // If they have been counted.
};

// `spans` are those of all workers, in any order, for at least the job's time.
v1::Profile MakeProfile(const Subject& subject, std::span<const Span> spans);

}  // namespace treadle::activity
