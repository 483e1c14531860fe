// What the jobs, the workers and the watchdog of one engine share. It lasts as long as the process.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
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
#include "treadle/internal/launch.pb.h"

namespace treadle::engine {

class CoroutineRunner;

// The jobs that have not ended. Any thread may call any method.
class JobTable {
 public:
  void Add(uint64_t id, std::shared_ptr<Job> job) {
    const MutexLock lock(mutex_);
    jobs_[id] = std::move(job);
  }
  void Remove(uint64_t id) {
    const MutexLock lock(mutex_);
    jobs_.erase(id);
  }
  bool Has(uint64_t id) const {
    const MutexLock lock(mutex_);
    return jobs_.contains(id);
  }
  bool empty() const {
    const MutexLock lock(mutex_);
    return jobs_.empty();
  }
  std::shared_ptr<Job> Find(uint64_t id) const {
    const MutexLock lock(mutex_);
    const auto found = jobs_.find(id);
    return found == jobs_.end() ? nullptr : found->second;
  }
  std::vector<std::shared_ptr<Job>> Snapshot() const {
    const MutexLock lock(mutex_);
    std::vector<std::shared_ptr<Job>> jobs;
    jobs.reserve(jobs_.size());
    for (const auto& [id, job] : jobs_) jobs.push_back(job);
    return jobs;
  }

 private:
  mutable concurrent::Mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Job>> jobs_ ABSL_GUARDED_BY(mutex_);
};

struct Sleeper {
  concurrent::Deadline resume_at;
  Task task;
};

struct Engine {
  std::filesystem::path BlobPath(std::string_view id) const {
    return std::filesystem::path(config.blob_folder()) / id;
  }

  // Whether it is one worker process of a runtime. Its first worker is then the main thread.
  bool is_process() const { return !config.runtime().empty(); }

  void NoteGil() {
    gil_enabled = true;
    PublishGil(page.header());
  }

  // Asks the daemon to send it no more jobs, and so to replace it.
  void RequestRetirement(std::string_view reason) {
    internal::Report report;
    report.set_worn(reason);
    link.Send(std::move(report));
  }

  const internal::EngineConfig& config;
  wire::Page& page;
  CoroutineRunner& coroutines;
  Link link{wire::kSocketFd};
  Credit credit{link};
  JobTable jobs;
  Dispatcher dispatcher{link, config.workers()};
  WaitingWrites waiting_writes{dispatcher, config.workers(), config.memory_limit()};
  concurrent::Channel<Sleeper> sleepers{concurrent::kUnbounded};
  // Those that have runners, and so a client that is likely to be on a core.
  std::atomic<size_t> active_lanes = 0;
  // Once set, these stay so.
  std::atomic<bool> gil_enabled = false;
  std::atomic<bool> was_interrupted = false;
  std::atomic<bool> has_stray_threads = false;
};

}  // namespace treadle::engine
