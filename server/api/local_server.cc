#include "server/api/local_server.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "absl/status/status_macros.h"
#include "server/api/local_peer.h"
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

LocalServer::LocalServer(Backend& backend, ToGrpc to_grpc)
    : backend_(backend),
      to_grpc_(std::move(to_grpc)),
      poller_(std::make_shared<posix::Fd>(epoll_create1(EPOLL_CLOEXEC))),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

absl::StatusOr<std::unique_ptr<LocalServer>> LocalServer::Start(
    posix::Fd for_jobs, const std::vector<std::filesystem::path>& paths, Backend& backend,
    ToGrpc to_grpc) {
  std::unique_ptr<LocalServer> server(new LocalServer(backend, std::move(to_grpc)));
  if (!server->poller_->valid() || !server->stop_.valid()) return posix::LastError("epoll");
  server->listeners_.push_back(std::move(for_jobs));
  for (const std::filesystem::path& path : paths) {
    ABSL_ASSIGN_OR_RETURN(server->listeners_.emplace_back(), posix::Listen(path));
    server->paths_.push_back(path);
  }
  server->Watch(EPOLL_CTL_ADD, server->stop_.get(), kStopTag, EPOLLIN);
  for (const posix::Fd& listener : server->listeners_) {
    server->Watch(EPOLL_CTL_ADD, listener.get(), server->next_tag_++, kOnce);
  }
  for (int i = 0; i < kPollingThreads; ++i)
    server->threads_.emplace_back(&LocalServer::Run, server.get());
  return server;
}

LocalServer::~LocalServer() {
  for (const std::filesystem::path& path : paths_) unlink(path.c_str());
  const auto any_active = [this] {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(peers_, [](const auto& it) { return it.second->active(); });
  };
  for (int waits = 0; waits < 1000 && any_active(); ++waits) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  eventfd_write(stop_.get(), 1);
  threads_.clear();
  for (const auto& [tag, peer] : peers_) peer->Leave();
}

void LocalServer::Watch(int operation, int fd, uint64_t tag, uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = tag}};
  epoll_ctl(poller_->get(), operation, fd, &event);
}

void LocalServer::Run() {
  while (true) {
    epoll_event event{};
    if (epoll_wait(poller_->get(), &event, 1, -1) != 1) continue;
    const uint64_t tag = event.data.u64;
    if (tag == kStopTag) return;
    tag < listeners_.size() ? Accept(tag) : Serve(tag);
  }
}

void LocalServer::Accept(uint64_t listener) {
  const int listening = listeners_[listener].get();
  posix::Fd socket(accept4(listening, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  // It is out of descriptors, and the caller is still waiting.
  if (!socket.valid() && errno != EAGAIN)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  Watch(EPOLL_CTL_MOD, listening, listener, kOnce);
  if (!socket.valid() || (listener == 0 && !posix::IsOurUser(socket.get()))) return;

  const int fd = socket.get();
  const std::scoped_lock lock(mutex_);
  const uint64_t tag = next_tag_++;
  peers_[tag] = std::make_shared<LocalPeer>(std::move(socket), poller_, tag, backend_);
  Watch(EPOLL_CTL_ADD, fd, tag, kOnce);
}

void LocalServer::Serve(uint64_t tag) {
  std::shared_ptr<LocalPeer> peer;
  if (const std::scoped_lock lock(mutex_); peers_.contains(tag)) peer = peers_[tag];
  const LocalPeer::Fate fate = peer == nullptr ? LocalPeer::Fate::kGoesOn : peer->Serve();
  if (fate == LocalPeer::Fate::kGoesOn) return;
  posix::Fd socket = peer->Leave();
  if (const std::scoped_lock lock(mutex_); true) peers_.erase(tag);
  if (fate == LocalPeer::Fate::kSpeaksGrpc) to_grpc_(std::move(socket));
}

}  // namespace treadle::api
