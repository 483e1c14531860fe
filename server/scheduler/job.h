// What the scheduler knows of a job. It never sees the job's code, input or result.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace treadle::scheduler {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

// Both count from 1. Jobs are numbered in the order of their submission.
using JobId = uint64_t;
using EngineId = uint64_t;

// What an engine must be for a job to run in it. Jobs with the same one can share an engine.
struct Habitat {
  std::string runtime;  // Empty for the engine's own Python.
  std::string bundle;   // May be empty.

  auto operator<=>(const Habitat&) const = default;
};

// Fixed at submission.
struct Policy {
  std::string queue;
  int priority = 0;
  // A map or MapReduce: it has items, and `retries` counts for each.
  bool wide = false;
  bool isolated = false;
  // An item may fail without failing the job.
  bool tolerant = false;
  std::optional<Duration> timeout;
  uint32_t retries = 0;
  bool retry_crashes = true;
  bool retry_timeouts = true;
  bool durable = true;
  // If it is not durable, the session with which it ends; or zero, if that has ended before.
  uint64_t session = 0;
  // It stands for a client's stream of tasks. It can be recalled while it runs, and runs only once.
  bool lane = false;
  // The job that submitted it, and may be waiting for it; which has a lower priority. Or zero.
  JobId parent = 0;
  // An earlier job that must have ended before this one starts. Or zero.
  JobId source = 0;
};

// The part of a job's state that survives a restart.
struct Record {
  bool running = false;
  // Raised each time the job is handed to an engine. The first time is stored only once the job has
  // started: until then it has left nothing, and no engine outlasts its daemon.
  uint64_t fence = 0;
  // Raised each time it starts there.
  uint32_t attempts = 0;
  uint32_t retries_spent = 0;
  // It was running in a crash, so it runs alone from now on.
  bool suspect = false;
  // Crashes while it ran alone that proved nothing, since it last made progress.
  uint32_t strikes = 0;
};

// Why a job, an attempt or an item is over.
struct Verdict {
  enum class Cause : uint8_t {
    kSucceeded,
    kFailed,
    kCancelled,
    kTimedOut,
    kCrashed,
    kNoRuntime,    // The daemon no longer has the one that it was submitted for.
    kForbidden,    // The daemon now runs only registered functions.
    kInterrupted,  // Through no fault of its own. It ends an attempt, but never a job.
  };

  Cause cause = Cause::kSucceeded;
  // For kFailed and kCrashed, the text that came with the event. For kNoRuntime, its name.
  std::string failure;
  std::optional<uint64_t> item;
};

}  // namespace treadle::scheduler
