// What the jobs, the workers and the watchdog of one engine share. It lasts as long as the process.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "server/concurrent/channel.h"
#include "server/engine/core/credit.h"
#include "server/engine/core/dispatcher.h"
#include "server/engine/core/link.h"
#include "server/engine/core/span_writer.h"
#include "server/engine/core/task.h"
#include "server/engine/core/waiting_writes.h"
#include "server/wire/launch.h"

namespace treadle::engine {

struct Settings {
  size_t workers = 1;
  std::filesystem::path blob_folder;
  std::filesystem::path scratch_folder;
  std::string local_socket;
  // What MapReduce tables may take; and the daemon's limit for all engines, or zero.
  uint64_t table_bytes = 0;
  uint64_t memory_limit = 0;
  double checkpoint_seconds = 0;  // Zero for no checkpoints by the clock.
  // How long the ends of a lane may spin, while they and the workers fit on the cores.
  double spin_seconds = 0;
  size_t cores = 1;
  uint64_t max_input_bytes = 0;
  double stop_grace_seconds = 0;
  // A treadle.v1.Environment, in JSON: that of the Python which runs the jobs' code.
  std::string environment;
};

// The jobs that have not ended. Any thread may call any method.
class JobTable {
 public:
  void Add(uint64_t id, std::shared_ptr<Job> job) {
    const std::scoped_lock lock(mutex_);
    jobs_[id] = std::move(job);
  }
  void Remove(uint64_t id) {
    const std::scoped_lock lock(mutex_);
    jobs_.erase(id);
  }
  bool Has(uint64_t id) const {
    const std::scoped_lock lock(mutex_);
    return jobs_.contains(id);
  }
  std::shared_ptr<Job> Find(uint64_t id) const {
    const std::scoped_lock lock(mutex_);
    const auto found = jobs_.find(id);
    return found == jobs_.end() ? nullptr : found->second;
  }
  std::vector<std::shared_ptr<Job>> Snapshot() const {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<Job>> jobs;
    jobs.reserve(jobs_.size());
    for (const auto& [id, job] : jobs_) jobs.push_back(job);
    return jobs;
  }

 private:
  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Job>> jobs_;
};

struct Sleeper {
  concurrent::Deadline resume_at;
  Task task;
};

struct Engine {
  void NoteGil() {
    gil_enabled = true;
    PublishGil(page);
  }

  // Comes before an exception is raised in code that does not expect one, and so may leave a lock
  // held or a module's data half changed. No job starts here afterwards.
  void NoteInterrupt() {
    if (was_interrupted) return;
    // First, so that the daemon has heard by the time that a job is given back.
    internal::Report report;
    report.set_worn("code in it has been interrupted");
    link.Send(std::move(report));
    was_interrupted = true;
  }

  const Settings settings;
  wire::Page::Header& page;
  const std::span<wire::Page::Slot> slots;
  Link link{wire::kSocketFd};
  Credit credit{link};
  JobTable jobs;
  Dispatcher dispatcher{link, settings.workers};
  WaitingWrites waiting_writes{dispatcher, settings.workers, settings.memory_limit};
  concurrent::Channel<Sleeper> sleepers{concurrent::kUnbounded};
  // Those that have runners, and so a client that is likely to be on a core.
  std::atomic<size_t> active_lanes = 0;
  // Once set, these stay so.
  std::atomic<bool> gil_enabled = false;
  std::atomic<bool> was_interrupted = false;
};

}  // namespace treadle::engine
