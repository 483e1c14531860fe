// One connection of the local protocol. It never waits for its socket, so a caller that stops
// reading holds up only its own calls.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "server/api/call.h"
#include "server/concurrent/mutex.h"
#include "server/posix/fd.h"
#include "server/wire/frames.h"
#include "treadle/v1/local.pb.h"

namespace treadle::api {

class LocalConnection : public std::enable_shared_from_this<LocalConnection> {
 public:
  enum class State : uint8_t { kOpen, kClosed, kSpeaksGrpc };

  // The caller adds `socket` to `poller`, for one shot and with `tag`; from then on this arms it.
  LocalConnection(posix::Fd socket, std::shared_ptr<const posix::Fd> poller, uint64_t tag,
                  Backend& backend);

  // Call it, from any thread, when the poller names it; while it is open.
  State Serve();
  // Once it is no longer open: cancels its calls, and gives up the socket.
  posix::Fd Release();
  // Whether it has a call under way, or a reply to send. Any thread may ask.
  bool active() const { return active_; }

 private:
  struct OpenCall {
    std::unique_ptr<Call> call;
    uint64_t credit = 0;
    bool awaits_credit = false;  // It is due a poll, but may not send.
  };

  State Exchange();
  bool Read();
  void Handle(const v1::LocalCall& message);
  void Poll(uint64_t id);
  void End(uint64_t id, const absl::Status& status, v1::LocalReply reply = {});
  bool Write();
  void Wake(uint64_t id);
  void ArmLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  posix::Fd socket_;
  const std::shared_ptr<const posix::Fd> poller_;
  const uint64_t tag_;
  Backend& backend_;
  const Role role_;
  std::atomic<bool> active_ = false;

  // Of the thread that has set `busy_`.
  bool greeted_ = false;
  wire::FrameDecoder frames_;
  std::string unsent_;
  std::map<uint64_t, OpenCall> calls_;
  std::set<uint64_t> due_;
  bool is_in_wake_ = false;
  // Those that have ended inside their own Wake(), where they cannot be destroyed.
  std::vector<std::unique_ptr<Call>> ended_;

  concurrent::Mutex mutex_;
  bool busy_ ABSL_GUARDED_BY(mutex_) = false;  // Stays set after the end.
  bool armed_ ABSL_GUARDED_BY(mutex_) = true;
  bool sends_directly_ ABSL_GUARDED_BY(mutex_) =
      false;  // The thread that has set `busy_` is one that has called Wake().
  std::condition_variable_any sent_directly_;
  std::set<uint64_t> woken_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treadle::api
