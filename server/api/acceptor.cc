#include "server/api/acceptor.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <thread>

#include "server/posix/shortage.h"
#include "server/wire/errors.h"
#include "server/wire/frames.h"
#include "treadle/v1/local.pb.h"

namespace treadle::api {
namespace {

// Refusals that are closer together than this are one shortage, and get one line in the log.
constexpr auto kShortageGap = std::chrono::minutes(1);
// A gRPC caller that takes longer to speak gets a reply that it cannot read, and connects again.
constexpr int kFirstByteMilliseconds = 2;

posix::Fd AcceptFrom(const ListeningSocket& listener) {
  return posix::Fd(accept4(listener.fd.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

bool SpeaksGrpc(int socket) {
  pollfd readable{.fd = socket, .events = POLLIN};
  char first = 0;
  return poll(&readable, 1, kFirstByteMilliseconds) == 1 &&
         recv(socket, &first, 1, MSG_PEEK) == 1 && first != 0;
}

}  // namespace

Acceptor::Acceptor(ToGrpc refuse_by_grpc)
    : refuse_by_grpc_(std::move(refuse_by_grpc)), spare_(eventfd(0, EFD_CLOEXEC)) {}

posix::Fd Acceptor::Accept(const ListeningSocket& listener) {
  std::unique_lock lock(mutex_);
  if (!spare_.valid()) spare_ = posix::Fd(eventfd(0, EFD_CLOEXEC));
  posix::Fd socket = AcceptFrom(listener);
  const bool none_left = !socket.valid() && (errno == EMFILE || errno == ENFILE);
  if (none_left) {
    spare_ = {};
    socket = AcceptFrom(listener);
  } else if (!socket.valid()) {
    return {};
  } else if (posix::MayKeep(socket.get(), listener.origin == Origin::kJob
                                              ? posix::Use::kJobOrTransfer
                                              : posix::Use::kClient)) {
    return socket;
  }
  LogShortage();
  if (!socket.valid()) {  // The caller is still waiting, so the poller would come back at once.
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return {};
  }
  const bool may_linger = none_left || posix::MayKeep(socket.get(), posix::Use::kRefusal);
  Refuse(std::move(socket), listener.origin, may_linger);
  if (!spare_.valid()) spare_ = posix::Fd(eventfd(0, EFD_CLOEXEC));
  return {};
}

void Acceptor::Refuse(posix::Fd socket, Origin origin, bool may_linger) {
  if (origin == Origin::kTcp || SpeaksGrpc(socket.get())) {
    if (may_linger) refuse_by_grpc_(std::move(socket), origin);
    return;
  }
  const absl::Status error = wire::ConnectionRefusedError();
  v1::LocalReply reply;
  reply.set_end(true);
  // A job would fail of an error, whereas it waits through an outage.
  reply.set_code(origin == Origin::kJob ? static_cast<int>(absl::StatusCode::kUnavailable)
                                        : error.raw_code());
  reply.set_error(error.message());
  if (origin != Origin::kJob) *reply.mutable_detail() = wire::DetailOf(error);
  std::string frame;
  wire::AppendFrame(reply, frame);
  send(socket.get(), frame.data(), frame.size(), MSG_NOSIGNAL);
}

void Acceptor::LogShortage() {
  const auto now = std::chrono::steady_clock::now();
  if (const auto last = std::exchange(last_refusal_, now); !last || now - *last > kShortageGap) {
    spdlog::warn("new connections are refused: {}", posix::NoDescriptorError().message());
  }
}

}  // namespace treadle::api
