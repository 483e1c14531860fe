// One connection of the local protocol. It never waits for its socket, so a caller that stops
// reading holds up only its own calls.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "server/api/exchange.h"
#include "server/posix/fd.h"
#include "server/wire/frames.h"
#include "treadle/v1/local.pb.h"

namespace treadle::api {

class LocalPeer : public std::enable_shared_from_this<LocalPeer> {
 public:
  enum class Fate : uint8_t { kGoesOn, kClosed, kSpeaksGrpc };

  // The caller adds `socket` to `poller`, for one shot and with `tag`; from then on this arms it.
  LocalPeer(posix::Fd socket, std::shared_ptr<const posix::Fd> poller, uint64_t tag,
            Backend& backend);

  // Call it, from any thread, when the poller names it; but not after any fate but kGoesOn.
  Fate Serve();
  // After any fate but kGoesOn.
  posix::Fd Leave();
  // Whether it has a call under way, or a reply to send. Any thread may ask.
  bool active() const { return active_; }

 private:
  struct Call {
    std::unique_ptr<Exchange> exchange;
    uint64_t credit = 0;
  };

  Fate Converse();
  bool Read();
  void Handle(const v1::LocalCall& message);
  void Answer(uint64_t id);
  void End(uint64_t id, const absl::Status& status, v1::LocalReply reply = {});
  bool Write();
  void Wake(uint64_t id);
  void ArmLocked();

  posix::Fd socket_;
  const std::shared_ptr<const posix::Fd> poller_;
  const uint64_t tag_;
  Backend& backend_;
  std::atomic<bool> active_ = false;

  // Of the thread that has set `busy_`.
  bool greeted_ = false;
  wire::FrameDecoder frames_;
  std::string unsent_;
  std::map<uint64_t, Call> calls_;
  std::set<uint64_t> due_;
  // Those that have ended inside their own Wake(), where they cannot be destroyed.
  std::vector<std::unique_ptr<Exchange>> ended_;

  std::mutex mutex_;
  bool busy_ = false;  // Stays set after the end.
  bool armed_ = true;
  bool sends_directly_ = false;  // The thread that has set `busy_` is one that has called Wake().
  std::condition_variable sent_directly_;
  std::set<uint64_t> woken_;
};

}  // namespace treadle::api
