// What a task's code sees as treadle.current(), and where what it prints and starts belongs.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/engine/core/job.h"

namespace treadle::engine {

// Any thread that is attached to Python may call any method. As it stands, all is the job's.
class Scope {
 public:
  explicit Scope(const std::shared_ptr<Job>& job)
      : Scope(job, job->context(), !job->spec().has_call()) {}
  virtual ~Scope() = default;

  // Code has asked for something by which it can tell this scope from another.
  virtual void NoteUse() {}
  virtual std::string Id() { return job->public_id(); }
  // Returns false, having done nothing, once it is over.
  virtual bool Write(std::string_view text) { return job->log().Write(text); }
  virtual JobResources& resources() { return job->resources(); }
  // How many workers may come to run its code, as things stand.
  virtual size_t Tasks() { return job->tasks(); }

  // For the watchdog. Whether its code, which may be `late`, must be interrupted now, though the
  // job goes on.
  virtual bool IsDoomed(concurrent::Deadline /*now*/, bool late) { return late; }
  // Its code may be waiting for subprocesses, where no exception reaches it.
  virtual void OnInterrupt(uint64_t item, bool late) {
    if (late) resources().EndProcessesOf(job->PublicIndex(item));
  }

  const std::shared_ptr<Job> job;
  const concurrent::Context context;
  const bool has_items;
  std::atomic<uint32_t> attempt = job->attempt().attempt();
  std::atomic<int64_t> index = -1;  // Of the item that is running, if one is.
  std::atomic<uint64_t> calls = 0;  // Of code that belongs to no item.
  // How often the user's code has returned. With `index`, it tells each call or item from the next.
  std::atomic<uint32_t> returns = 0;

 protected:
  Scope(std::shared_ptr<Job> job, concurrent::Context context, bool has_items)
      : job(std::move(job)), context(std::move(context)), has_items(has_items) {}
};

}  // namespace treadle::engine
