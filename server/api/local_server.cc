#include "server/api/local_server.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "absl/status/status_macros.h"
#include "server/api/local_connection.h"
#include "server/posix/random.h"
#include "server/posix/socket.h"

namespace treadle::api {
namespace {

constexpr int kPollingThreads = 4;
constexpr uint64_t kStopTag = UINT64_MAX;
constexpr uint32_t kOnce = EPOLLIN | EPOLLONESHOT;

}  // namespace

absl::StatusOr<LocalSocket> LocalSocket::Open() {
  LocalSocket local{.name = "treadle-" + posix::RandomHex(16)};
  ABSL_ASSIGN_OR_RETURN(local.fd, posix::Listen(posix::AbstractName(local.name)));
  return local;
}

LocalServer::LocalServer(Backend& backend, Grpc grpc)
    : backend_(backend),
      to_grpc_(std::move(grpc.serve)),
      acceptor_(std::move(grpc.refuse)),
      poller_(std::make_shared<posix::Fd>(epoll_create1(EPOLL_CLOEXEC))),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

absl::StatusOr<std::unique_ptr<LocalServer>> LocalServer::Start(posix::Fd for_jobs,
                                                                std::vector<Address>& addresses,
                                                                Backend& backend, Grpc grpc) {
  std::unique_ptr<LocalServer> server(new LocalServer(backend, std::move(grpc)));
  if (!server->poller_->valid() || !server->stop_.valid()) return posix::LastError("epoll");
  server->listeners_.push_back({.fd = std::move(for_jobs), .origin = Origin::kJob});
  for (Address& address : addresses) ABSL_RETURN_IF_ERROR(server->Listen(address));
  server->Watch(EPOLL_CTL_ADD, server->stop_.get(), kStopTag, EPOLLIN);
  const concurrent::MutexLock lock(server->mutex_);
  for (const ListeningSocket& listener : server->listeners_) {
    server->Watch(EPOLL_CTL_ADD, listener.fd.get(), server->next_tag_++, kOnce);
  }
  for (int i = 0; i < kPollingThreads; ++i)
    server->threads_.emplace_back(&LocalServer::PollLoop, server.get());
  return server;
}

absl::Status LocalServer::Listen(Address& address) {
  if (address.tcp()) {
    ABSL_ASSIGN_OR_RETURN(std::vector<posix::Fd> sockets, address.Listen());
    for (posix::Fd& fd : sockets)
      listeners_.push_back({.fd = std::move(fd), .origin = Origin::kTcp});
  } else {
    ABSL_ASSIGN_OR_RETURN(listeners_.emplace_back().fd, posix::Listen(address.socket));
    paths_.push_back(address.socket);
  }
  return absl::OkStatus();
}

LocalServer::~LocalServer() {
  for (const std::filesystem::path& path : paths_) unlink(path.c_str());
  const auto any_active = [this] {
    const concurrent::MutexLock lock(mutex_);
    return std::ranges::any_of(connections_, [](const auto& it) { return it.second->active(); });
  };
  for (int waits = 0; waits < 1000 && any_active(); ++waits) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  eventfd_write(stop_.get(), 1);
  threads_.clear();
  for (const auto& [tag, connection] : connections_) connection->Release();
}

void LocalServer::Watch(int operation, int fd, uint64_t tag, uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = tag}};
  epoll_ctl(poller_->get(), operation, fd, &event);
}

void LocalServer::PollLoop() {
  while (true) {
    epoll_event event{};
    if (epoll_wait(poller_->get(), &event, 1, -1) != 1) continue;
    const uint64_t tag = event.data.u64;
    if (tag == kStopTag) return;
    tag < listeners_.size() ? Accept(tag) : Serve(tag);
  }
}

void LocalServer::Accept(uint64_t listener) {
  const ListeningSocket& listening = listeners_[listener];
  posix::Fd socket = acceptor_.Accept(listening);
  Watch(EPOLL_CTL_MOD, listening.fd.get(), listener, kOnce);
  if (!socket.valid()) return;
  if (listening.origin == Origin::kJob && !posix::IsOurUser(socket.get())) return;
  if (listening.origin == Origin::kTcp) return to_grpc_(std::move(socket), Origin::kTcp);

  const int fd = socket.get();
  const concurrent::MutexLock lock(mutex_);
  const uint64_t tag = next_tag_++;
  connections_[tag] = std::make_shared<LocalConnection>(std::move(socket), poller_, tag, backend_);
  Watch(EPOLL_CTL_ADD, fd, tag, kOnce);
}

void LocalServer::Serve(uint64_t tag) {
  std::shared_ptr<LocalConnection> connection;
  if (const concurrent::MutexLock lock(mutex_); connections_.contains(tag))
    connection = connections_[tag];
  const LocalConnection::State state =
      connection == nullptr ? LocalConnection::State::kOpen : connection->Serve();
  if (state == LocalConnection::State::kOpen) return;
  posix::Fd socket = connection->Release();
  if (const concurrent::MutexLock lock(mutex_); true) connections_.erase(tag);
  if (state != LocalConnection::State::kSpeaksGrpc) return;
  const Origin origin = posix::IsOurUser(socket.get()) ? Origin::kOwner : Origin::kUnix;
  to_grpc_(std::move(socket), origin);
}

}  // namespace treadle::api
