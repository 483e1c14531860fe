// Accepts on the daemon's sockets. It serves those who speak proto/treadle/v1/local.proto on a unix
// socket, on a few threads however many they are, and passes the others on to gRPC.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/api/acceptor.h"
#include "server/api/access.h"
#include "server/api/backend.h"
#include "server/concurrent/mutex.h"
#include "server/posix/fd.h"

namespace treadle::api {

class LocalConnection;

// The one for nested jobs. It listens before there is a server, since engines are told its name as
// they start.
struct LocalSocket {
  static absl::StatusOr<LocalSocket> Open();

  posix::Fd fd;
  std::string name;  // In the abstract namespace, so that no folder's path can be too long.
};

class LocalServer {
 public:
  struct Grpc {
    Acceptor::ToGrpc serve;
    Acceptor::ToGrpc refuse;
  };

  // `for_jobs` serves only the daemon's own user. `backend` must outlive the server. Ports of 0
  // become the real ones.
  static absl::StatusOr<std::unique_ptr<LocalServer>> Start(posix::Fd for_jobs,
                                                            std::vector<Address>& addresses,
                                                            Backend& backend, Grpc grpc);
  // Ends the calls that are still open, after a moment for them to finish.
  ~LocalServer();

 private:
  LocalServer(Backend& backend, Grpc grpc);
  absl::Status Listen(Address& address);
  void Watch(int operation, int fd, uint64_t tag, uint32_t events);
  void PollLoop();
  void Accept(uint64_t listener);
  void Serve(uint64_t tag);

  Backend& backend_;
  const Acceptor::ToGrpc to_grpc_;
  Acceptor acceptor_;
  const std::shared_ptr<const posix::Fd> poller_;
  const posix::Fd stop_;
  // The poller's tag for each is its place here.
  std::vector<ListeningSocket> listeners_;
  std::vector<std::filesystem::path> paths_;

  concurrent::Mutex mutex_;
  std::map<uint64_t, std::shared_ptr<LocalConnection>> connections_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_tag_ ABSL_GUARDED_BY(mutex_) = 0;

  std::vector<std::jthread> threads_;
};

}  // namespace treadle::api
