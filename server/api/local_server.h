// JobService for the daemon's own jobs, which cannot use gRPC. See proto/treadle/v1/local.proto.
#pragma once

#include <future>
#include <list>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "server/api/backend.h"
#include "server/posix/fd.h"

namespace treadle::api {

// It listens before there is a server, since engines are told its name as they start.
struct LocalSocket {
  static absl::StatusOr<LocalSocket> Open();

  posix::Fd fd;
  std::string name;  // In the abstract namespace, so that no folder's path can be too long.
};

// Serves only the daemon's own user. Each call has a thread, as its caller has.
class LocalServer {
 public:
  // `backend` must outlive it.
  LocalServer(posix::Fd socket, Backend& backend);
  ~LocalServer();

 private:
  struct Call {
    posix::Fd socket;
    std::future<void> served;
  };

  void Accept();

  const posix::Fd socket_;
  Backend& backend_;
  std::list<Call> calls_;
  std::jthread acceptor_;
};

}  // namespace treadle::api
