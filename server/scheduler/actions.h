// What the scheduler asks for. The first four are writes. The others are to be carried out in
// order, and once all the writes that were returned with them, or earlier, are committed. Only a
// Grant, and the first Dispatch of a job that has no source, need not wait for those.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "server/scheduler/job.h"

namespace treadle::scheduler {

struct Persist {
  JobId job = 0;
  Record record;
};

// The job's one outcome. The scheduler has forgotten the job.
struct Finish {
  JobId job = 0;
  Record record;
  Verdict verdict;
  Policy policy;
  Duration age{};  // Since it was admitted.
};

// An attempt has ended, and there will be another.
struct Setback {
  JobId job = 0;
  uint32_t attempt = 0;
  Verdict verdict;
};

// Later attempts must fail `verdict.item` without running it.
struct Condemn {
  JobId job = 0;
  Verdict verdict;
};

// Must be answered, sooner or later, by EngineDied.
struct StartEngine {
  EngineId engine = 0;
  std::string runtime;
};

struct KillEngine {
  EngineId engine = 0;
};

// Must be answered by Ended or EngineDied.
struct Dispatch {
  EngineId engine = 0;
  JobId job = 0;
  uint64_t fence = 0;
  // The number that this attempt will have if it starts.
  uint32_t attempt = 0;
  // Items to run first, one at a time.
  std::vector<uint64_t> suspects;
};

// How many turns the engine may run at once from now on.
struct Grant {
  EngineId engine = 0;
  uint64_t number = 0;
  size_t slots = 0;
  // It must report its Usage: now, after each Dispatch, and whenever that changes.
  bool shared = true;
};

// Take the job back if it has not started; or have a lane take no more tasks.
struct Recall {
  EngineId engine = 0;
  JobId job = 0;
};

struct Interrupt {
  EngineId engine = 0;
  JobId job = 0;
};

using Action = std::variant<Persist, Finish, Setback, Condemn, StartEngine, KillEngine, Dispatch,
                            Grant, Recall, Interrupt>;

}  // namespace treadle::scheduler
