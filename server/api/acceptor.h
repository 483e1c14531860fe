// Takes connections off listening sockets, and refuses those for which the daemon has no
// descriptor to spare. The callers that it has, its store and its engines then go on working.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

#include "server/posix/fd.h"

namespace treadle::api {

// A caller on a unix socket turns out to be kOwner if it has the daemon's user id.
enum class Origin : uint8_t { kJob, kUnix, kOwner, kTcp };

struct ListeningSocket {
  posix::Fd fd;
  Origin origin = Origin::kUnix;
};

// Thread-safe.
class Acceptor {
 public:
  using ToGrpc = std::function<void(posix::Fd, Origin)>;

  // `refuse_by_grpc` must close the connection within a second or two.
  explicit Acceptor(ToGrpc refuse_by_grpc);

  // Not valid if nobody is waiting, or if the caller has been refused.
  posix::Fd Accept(const ListeningSocket& listener);

 private:
  void Refuse(posix::Fd socket, Origin origin, bool may_linger);
  void LogShortage();

  const ToGrpc refuse_by_grpc_;

  std::mutex mutex_;
  // Given up to accept a caller, only to refuse it, when no other descriptor is left.
  posix::Fd spare_;
  std::optional<std::chrono::steady_clock::time_point> last_refusal_;
};

}  // namespace treadle::api
