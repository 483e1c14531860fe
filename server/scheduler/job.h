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
struct Environment {
  std::string runtime;  // Empty for the engine's own Python.
  std::string bundle;   // May be empty.
  // Each of its engines is a process with one worker, and it has up to one for each slot.
  bool in_processes = false;
  // A client has named the runtime, so the daemon neither knows it beforehand nor keeps a spare.
  bool is_clients = false;

  auto operator<=>(const Environment&) const = default;
};

// What an attempt takes over from the attempts before it.
enum class Resume : uint8_t {
  kFromStart,
  kFromBatches,      // The parts of its result that are stored stay, and their items are skipped.
  kFromCheckpoints,  // Its result is made anew, from the state that it has saved.
};

// A job's traits and limits. They are fixed at submission.
struct Policy {
  std::string queue;
  int priority = 0;
  // It can use every worker, and `retries` counts for each of its items.
  bool has_items = false;
  // It needs an engine with no other job.
  bool exclusive = false;
  bool allows_failed_items = false;
  // If not, it fails where another job would start a second time.
  bool restartable = true;
  // It runs tasks for as long as its client sends any, and counts them itself. So no job waits for
  // its end, and it can be recalled while it runs.
  bool open_ended = false;
  // In processes: how many it can use, if it has items; and which it wants, if it is open-ended.
  uint32_t most_processes = UINT32_MAX;
  uint32_t process = 0;
  Resume resume = Resume::kFromStart;
  std::optional<Duration> timeout;
  uint32_t retries = 0;
  bool retry_crashes = true;
  bool retry_timeouts = true;
  bool durable = true;
  // If it is not durable, the session with which it ends; or zero, if that has ended before.
  uint64_t session = 0;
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
  // Crashes while it ran alone that may not have been its fault, since it last made progress.
  uint32_t unproven_crashes = 0;
};

// What the store says of a job, which the scheduler may have forgotten.
struct StoredState {
  enum class State : uint8_t { kUnfinished, kSucceeded, kFailed, kCancelled };

  State state = State::kUnfinished;
  Record record;
  bool cancel_requested = false;
  bool has_failed_items = false;
  bool is_source = false;  // Of a job that is still kept.
};

// Why a job, an attempt or an item is over.
struct Outcome {
  enum class Cause : uint8_t {
    kSucceeded,
    kFailed,
    kCancelled,
    kTimedOut,
    kCrashed,
    kNoRoom,       // Its result does not fit in the store.
    kNoRuntime,    // The daemon no longer has the one that it was submitted for.
    kNoPython,     // The Python of its runtime does not start.
    kForbidden,    // The daemon now runs only registered functions.
    kInterrupted,  // Through no fault of its own. It ends an attempt, but never a job.
  };

  Cause cause = Cause::kSucceeded;
  // The text that came with the event, if any. For kNoRuntime, the name of the runtime.
  std::string failure;
  std::optional<uint64_t> item;
};

}  // namespace treadle::scheduler
