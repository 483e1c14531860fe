// The stages of a job that this process runs together with others; see claim_log.h. All are for
// the job's own tasks.
//
// A task cannot move to another process. So before it lets another job's have the slot, which that
// may keep for hours, it must finish or give back its claims, and settle.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/engine/core/job.h"

namespace treadle::engine {

// For the stage that the job has just entered. Calls `work`, which spawns tasks that claim units;
// and again whenever those have ended and there are more. `complete` follows, as a stage of its own
// and before any that were added earlier.
void WorkUntilComplete(Job& job, const std::function<void()>& work,
                       const std::function<void()>& complete);

// Does nothing if the job has no claims, or is being stopped and may not have finished them.
void Settle(Job& job, const std::function<std::string()>& output = nullptr);

// Whether a task that has claims must see to them before it yields.
bool MustSettleToYield(const Job& job);

// The units from zero up to `count`.
RangeSet FirstUnits(uint64_t count);

// As Job::ForEachUntilDone(), for the `count` units of the stage that the job has just entered.
struct SharedPieces {
  std::function<bool(size_t)> advance;
  // What this process has made since it was last called.
  std::function<std::string()> output;
  // Gets what the others have made.
  std::function<void(const std::vector<std::string>&)> complete;
};
void ForEachShared(Job& job, SharedPieces pieces);

}  // namespace treadle::engine
