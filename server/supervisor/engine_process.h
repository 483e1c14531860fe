// One running engine, and the two threads that write to it and listen to it.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/concurrent/mutex.h"
#include "server/supervisor/events.h"
#include "server/supervisor/spawn.h"
#include "server/wire/frames.h"
#include "server/wire/page.h"

namespace treadle::supervisor {

// Makes the blobs that one engine wrote as durable as they must be. Called with all its reports, in
// order, before they are sent on.
using AdoptBlobs = std::function<absl::Status(std::span<const internal::Reports>)>;

// Any thread may call any method.
class EngineProcess {
 public:
  using Fault = scheduler::EngineDied::Fault;

  // Sends to `events` until it has sent Exit.
  static absl::StatusOr<std::unique_ptr<EngineProcess>> Start(EngineId id, Launch launch,
                                                              AdoptBlobs adopt,
                                                              EventChannel& events);
  // Kills it. Unless Exit has been received, `events` must be closed first.
  ~EngineProcess();

  // Never blocks. One thread at a time.
  void Send(const internal::Orders& orders);
  // Kills its process group. The first `cause` and `fault` are those of the Exit.
  void Kill(std::string cause = "", Fault fault = Fault::kOwn);
  bool killed() const;
  // Returns false, having done nothing, if it has not started yet or is running a job's code.
  bool AskToExit();

  pid_t pid() const { return process_.pid; }
  const std::shared_ptr<wire::Page>& page() const { return page_; }
  uint64_t heartbeat() const { return page_->header().heartbeat; }
  bool Idle() const;
  // The items whose time ran out before `time`, the longest overdue first.
  std::vector<scheduler::Overdue> ItemsDueBefore(concurrent::Deadline time) const;
  // Resident memory that no file backs.
  uint64_t PrivateBytes() const;

 private:
  EngineProcess(EngineId id, Spawned process, std::filesystem::path scratch, AdoptBlobs adopt,
                EventChannel& events);
  void Listen();
  void ForwardReports();
  absl::Status ForwardWholeFrames();
  void LogOutput();
  Exit DescribeExit();

  const EngineId id_;
  const Spawned process_;
  const std::filesystem::path scratch_;
  const AdoptBlobs adopt_;
  EventChannel& events_;
  std::shared_ptr<wire::Page> page_;
  std::atomic<bool> is_exiting_ = false;
  // What the socket had no room for, and how many of those the writer has not finished.
  concurrent::Channel<std::string> unsent_{concurrent::kUnbounded};
  std::atomic<size_t> unsent_count_ = 0;

  // The listener's.
  wire::FrameDecoder frames_;
  bool socket_trusted_ = true;
  std::string unfinished_line_;

  mutable concurrent::Mutex mutex_;
  std::optional<std::pair<std::string, Fault>> killed_for_ ABSL_GUARDED_BY(mutex_);

  std::jthread writer_;
  std::jthread listener_;
};

}  // namespace treadle::supervisor
