// What the scheduler asks for: writes to the store, and commands. Commands are to be carried out in
// order, and once all the writes that were returned with them, or earlier, are committed. Only a
// Grant, and the first Dispatch of a job that has no source, need not wait for those.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "server/scheduler/job.h"

namespace treadle::scheduler {

// Writes.

struct Persist {
  JobId job = 0;
  Record record;
};

// The job's one outcome. The scheduler has forgotten the job.
struct Finish {
  JobId job = 0;
  Record record;
  Outcome outcome;
  Policy policy;
  Duration age{};  // Since it was admitted.
};

// An attempt has ended, and there will be another.
struct FailedAttempt {
  JobId job = 0;
  uint32_t attempt = 0;
  Outcome outcome;
};

// Later attempts must fail `outcome.item` without running it.
struct PoisonItem {
  JobId job = 0;
  Outcome outcome;
};

// Deletes parts of what a job's attempts have stored.
struct Discard {
  enum class Failures : uint8_t {
    kNone,
    kOutsideCheckpoints,  // Those items will run again, so they no longer count as failed.
    kAll,                 // Their count stays.
  };

  JobId job = 0;
  bool batches = false;
  Failures item_failures = Failures::kNone;
  bool checkpoints = false;
};

// Commands.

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
  // As internal.Member, whose id is the engine's.
  struct Member {
    uint32_t index = 0;
    uint32_t count = 0;
    std::vector<EngineId> lost;
  };

  EngineId engine = 0;
  JobId job = 0;
  uint64_t fence = 0;
  // The number that this attempt will have if it starts.
  uint32_t attempt = 0;
  // Items to run first, one at a time.
  std::vector<uint64_t> suspects;
  // Set if several processes run the attempt.
  std::optional<Member> member;
};

// Removes the files that the members of an attempt have shared.
struct RemoveScratch {
  JobId job = 0;
  uint64_t fence = 0;
};

// How many turns the engine may run at once from now on.
struct Grant {
  EngineId engine = 0;
  uint64_t number = 0;
  size_t slots = 0;
  // It must report its Usage: now, after each Dispatch, and whenever that changes.
  bool shared = true;
};

// Take the job back if it has not started; or have an open-ended one take no more tasks.
struct Recall {
  EngineId engine = 0;
  JobId job = 0;
};

struct Interrupt {
  EngineId engine = 0;
  JobId job = 0;
};

using Action = std::variant<Persist, Finish, FailedAttempt, PoisonItem, Discard, StartEngine,
                            KillEngine, Dispatch, RemoveScratch, Grant, Recall, Interrupt>;

}  // namespace treadle::scheduler
