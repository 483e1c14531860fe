// What the scheduler is told.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/scheduler/job.h"

namespace treadle::scheduler {

// A job is safely stored and not final: new, retried, or found at start-up.
struct Admitted {
  // What the store says of a job that an earlier daemon has left.
  struct Recovery {
    bool cancel_requested = false;
    StoredState::State parent = StoredState::State::kUnfinished;  // Also if it has none.
  };

  JobId job = 0;
  Policy policy;
  Record record;
  Environment environment;
  std::optional<Recovery> recovery;
};

struct SessionEnded {
  uint64_t session = 0;
};

// The request is already stored.
struct CancelRequested {
  JobId job = 0;
};

struct QueuePaused {
  std::string queue;
  bool paused = false;
};

// Start nothing more, and end the engines once their jobs finish or `grace` passes.
struct ShutdownRequested {
  Duration grace{};
};

// An attempt, as an engine names it. Events about any but a job's current attempt are ignored, and
// so are those from an engine that no longer has the job.
struct Attempt {
  JobId job = 0;
  uint64_t fence = 0;
  EngineId engine = 0;
};

struct Started {
  Attempt attempt;
};

// Part of a map's result, or a checkpoint, was stored, so a rerun has less to do.
struct Progressed {
  Attempt attempt;
};

// The job has spent this long without a worker, which does not count towards its timeout.
struct Waited {
  Attempt attempt;
  Duration time{};
};

// The job waits without a worker, so it need not keep other jobs from its engine.
struct Awaiting {
  Attempt attempt;
};

// The job has failed, and its other tasks are being stopped.
struct Failing {
  Attempt attempt;
  std::string failure;  // Opaque; it comes back in an Outcome.
  Outcome::Cause cause = Outcome::Cause::kFailed;
};

struct Ended {
  enum class How : uint8_t {
    kSucceeded,
    kFailed,
    kFailedRetryably,
    kStopped,
    kPostponed,  // It could not be sent to its engine, for a reason that may pass.
  };
  Attempt attempt;
  How how = How::kSucceeded;
  std::string failure;
};

// An item is past its timeout and cannot be interrupted.
struct Overdue {
  EngineId engine = 0;
  JobId job = 0;
  uint64_t item = 0;
  // The whole engine is at a standstill, which another job may have caused.
  bool frozen = false;
};

// What an engine is making of its slots, as of the grant with this number.
struct Usage {
  EngineId engine = 0;
  uint64_t grant = 0;
  size_t busy = 0;
  size_t ready = 0;
};

// Whether a worker process is in one long call or item, behind which any other job would wait.
struct Stalled {
  EngineId engine = 0;
  bool stalled = false;
};

struct EngineReady {
  EngineId engine = 0;
};

// The engine works, but should get no more jobs: its GIL is on, say, or it has grown too large.
struct RetireRequested {
  EngineId engine = 0;
};

// The last event about an engine, whether or not it was killed on purpose.
struct EngineDied {
  // What one worker was doing.
  struct Activity {
    JobId job = 0;
    std::optional<uint64_t> item;
  };

  enum class Fault : uint8_t {
    kOwn,
    kDoubtful,  // The cause may lie outside it, as for an unexplained SIGKILL.
    kCrowding,  // It was killed for want of memory or disk that others may hold.
  };

  EngineId engine = 0;
  std::vector<Activity> activities;
  Fault fault = Fault::kOwn;
  std::string failure;
};

using Event = std::variant<Admitted, SessionEnded, CancelRequested, QueuePaused, ShutdownRequested,
                           Started, Progressed, Waited, Awaiting, Failing, Ended, Overdue, Usage,
                           Stalled, EngineReady, RetireRequested, EngineDied>;

}  // namespace treadle::scheduler
