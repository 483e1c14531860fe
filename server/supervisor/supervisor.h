// Starts, feeds and watches engines. It kills one that hangs or overruns the memory limit; every
// other decision is the scheduler's. One lasting thread calls all its methods.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <thread>

#include "absl/status/status.h"
#include "server/activity/recorder.h"
#include "server/concurrent/context.h"
#include "server/supervisor/engine_process.h"
#include "server/supervisor/events.h"
#include "server/supervisor/spawn.h"

namespace treadle::supervisor {

class Supervisor {
 public:
  struct Options {
    // By runtime. The engine's own has the empty name. That of wire::kClientRuntime lacks its
    // Python.
    std::map<std::string, Launch> launches;
    // For all engines together. Zero means none.
    uint64_t memory_limit = 0;
    // An engine past this size is reported as Bloated.
    uint64_t recycle_size = uint64_t{1} << 30;
    // How long past its timeout an item is reported as Overdue.
    double stop_grace_seconds = 2;
    double heartbeat_timeout_seconds = 60;
    // How long a worker process may take to exit.
    double exit_seconds = 10;
  };

  // `make_adopter` is called once for each engine.
  Supervisor(Options options, std::function<AdoptBlobs()> make_adopter,
             activity::Recorder& recorder);
  // Kills the engines that are left.
  ~Supervisor();

  // Bounded: while nobody receives, engines are held up.
  EventChannel& events() { return events_; }

  absl::Status Start(EngineId id, const std::string& runtime);
  // These do nothing to an engine that is not there.
  void Send(EngineId id, internal::Orders&& orders);
  // A worker process that runs no job's code is asked to exit instead.
  void Kill(EngineId id);
  // Frees what is left of an engine after its Exit.
  void Forget(EngineId id);
  // It does that in the background.
  void RemoveSharedScratch(scheduler::JobId job, uint64_t fence);

 private:
  struct Watched {
    std::unique_ptr<EngineProcess> process;
    uint64_t bytes = 0;
    bool reported_bloated = false;
    uint64_t heartbeat = 0;
    // Counted in checks, not read from a clock, so that a frozen daemon blames no engine.
    double silent_seconds = 0;
    concurrent::Deadline kill_at = concurrent::kNever;
  };

  void Check(EngineId id, Watched& engine, double interval_seconds);
  void EnforceMemoryLimit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  const std::function<AdoptBlobs()> make_adopter_;
  activity::Recorder& recorder_;
  EventChannel events_{64};

  concurrent::Mutex mutex_;
  std::map<EngineId, Watched> engines_ ABSL_GUARDED_BY(mutex_);

  const concurrent::Context lifetime_;
  std::jthread monitor_;
  concurrent::Channel<std::filesystem::path> unused_folders_{concurrent::kUnbounded};
  std::jthread remover_;
};

}  // namespace treadle::supervisor
