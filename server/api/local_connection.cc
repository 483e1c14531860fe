#include "server/api/local_connection.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "absl/status/status_macros.h"
#include "server/api/methods.h"
#include "server/posix/socket.h"
#include "server/wire/errors.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

// So that one caller's flood leaves the others their turns.
constexpr int kReadsPerTurn = 32;

absl::Status Parse(std::string_view bytes, google::protobuf::Message& request) {
  ABSL_RETURN_IF_ERROR(wire::CheckLimit("the request", bytes.size(), wire::kMaxMessageBytes));
  return wire::CheckArgument(request.ParseFromString(bytes), "the request is malformed");
}

}  // namespace

LocalConnection::LocalConnection(posix::Fd socket, std::shared_ptr<const posix::Fd> poller,
                                 uint64_t tag, Backend& backend)
    : socket_(std::move(socket)),
      poller_(std::move(poller)),
      tag_(tag),
      backend_(backend),
      role_(posix::IsOurUser(socket_.get()) ? Role::kOwner : Role::kClient) {}

LocalConnection::State LocalConnection::Serve() {
  if (const concurrent::MutexLock lock(mutex_); true) {
    armed_ = false;
    if (std::exchange(busy_, true)) return State::kOpen;
  }
  if (const State state = Exchange(); state != State::kOpen) return state;
  active_ = !calls_.empty() || !unsent_.empty();
  const concurrent::MutexLock lock(mutex_);
  busy_ = false;
  ArmLocked();
  return State::kOpen;
}

posix::Fd LocalConnection::Release() {
  if (const concurrent::MutexLock lock(mutex_); true) {
    while (sends_directly_) sent_directly_.wait(mutex_);
    busy_ = true;
  }
  calls_.clear();
  ended_.clear();
  epoll_ctl(poller_->get(), EPOLL_CTL_DEL, socket_.get(), nullptr);
  return std::move(socket_);
}

LocalConnection::State LocalConnection::Exchange() {
  if (char first = 0; !std::exchange(greeted_, true)) {
    if (recv(socket_.get(), &first, 1, MSG_PEEK) != 1) return State::kClosed;
    if (first != 0) return State::kSpeaksGrpc;
  }
  ended_.clear();
  if (unsent_.empty() && !Read()) return State::kClosed;
  if (const concurrent::MutexLock lock(mutex_); true) due_.merge(std::exchange(woken_, {}));
  // In turn, and only while the caller keeps up.
  for (auto turn = std::exchange(due_, {}); !turn.empty();) {
    if (unsent_.size() >= kResponseTarget) {
      due_.merge(turn);
      break;
    }
    Poll(turn.extract(turn.begin()).value());
  }
  return Write() ? State::kOpen : State::kClosed;
}

bool LocalConnection::Read() {
  for (int reads = 0; reads < kReadsPerTurn; ++reads) {
    errno = 0;
    if (!frames_.Receive(socket_.get(), 0)) return errno == EAGAIN;
    for (v1::LocalCall message;;) {
      const absl::StatusOr<bool> whole = frames_.Next(message);
      if (!whole.ok()) return false;
      if (!*whole) break;
      Handle(message);
    }
    if (frames_.empty()) break;  // If there is more, the poller says so.
  }
  return true;
}

void LocalConnection::Handle(const v1::LocalCall& message) {
  const uint64_t id = message.id();
  if (!message.method().empty()) {
    const auto wake = [weak = weak_from_this(), id] {
      if (const std::shared_ptr<LocalConnection> self = weak.lock()) self->Wake(id);
    };
    auto call = StartCall(message.method(),
                          {.backend = backend_,
                           .role = role_,
                           .wake = wake,
                           .is_alone = calls_.empty() && frames_.empty() && message.has_request()});
    if (!call.ok()) return End(id, call.status());
    calls_[id] = {.call = *std::move(call),
                  .credit = message.credit() == 0 ? uint64_t{1} << 62 : 0};
  }
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  if (message.cancel()) return static_cast<void>(calls_.erase(found));
  found->second.credit += message.credit();
  Call& call = *found->second.call;
  if (message.has_request()) {
    const absl::Status status =
        call.Receive([&](auto& request) { return Parse(message.request(), request); });
    if (!status.ok()) return End(id, status);
  }
  if (message.last()) call.CloseRequests();
  // Credit alone is no news. A poll would send the same status again, which brings more credit.
  const bool is_news = !message.method().empty() || message.has_request() || message.last();
  if (std::exchange(found->second.awaits_credit, false) || is_news) due_.insert(id);
}

void LocalConnection::Poll(uint64_t id) {
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  found->second.awaits_credit = found->second.credit == 0;
  if (found->second.awaits_credit) return;
  v1::LocalReply reply;
  reply.set_id(id);
  const absl::StatusOr<Flow> flow = found->second.call->Poll(
      [&](auto& response) { reply.set_response(response.SerializeAsString()); });
  if (!flow.ok()) return End(id, flow.status());
  if (flow->then == Flow::Then::kEnd) return End(id, absl::OkStatus(), std::move(reply));
  if (flow->send) {
    --found->second.credit;
    wire::AppendFrame(reply, unsent_);
  }
  if (flow->then == Flow::Then::kPollAgain) due_.insert(id);
}

void LocalConnection::End(uint64_t id, const absl::Status& status, v1::LocalReply reply) {
  if (const auto call = calls_.extract(id); call && is_in_wake_) {
    ended_.push_back(std::move(call.mapped().call));
  }
  reply.set_id(id);
  reply.set_end(true);
  reply.set_code(status.raw_code());
  reply.set_error(status.message().substr(0, kMaxErrorBytes));
  if (!status.ok()) *reply.mutable_detail() = wire::DetailOf(status);
  wire::AppendFrame(reply, unsent_);
}

bool LocalConnection::Write() {
  if (unsent_.empty()) return true;
  const ssize_t sent = send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN || errno == EINTR;
  unsent_.erase(0, sent);
  if (unsent_.empty() && due_.empty()) unsent_.shrink_to_fit();
  return true;
}

void LocalConnection::Wake(uint64_t id) {
  if (const concurrent::MutexLock lock(mutex_); true) {
    const auto found = busy_ || !unsent_.empty() ? calls_.end() : calls_.find(id);
    if (busy_ || found == calls_.end() || !found->second.call->is_nonblocking()) {
      if (woken_.insert(id).second && !busy_) ArmLocked();
      return;
    }
    busy_ = sends_directly_ = true;
  }
  // Waking another thread to send it would take longer than sending it.
  is_in_wake_ = true;
  Poll(id);
  is_in_wake_ = false;
  Write();  // If the caller has gone, the poller says so.
  active_ = !calls_.empty() || !unsent_.empty();
  const concurrent::MutexLock lock(mutex_);
  busy_ = sends_directly_ = false;
  sent_directly_.notify_all();
  if (!armed_ || !unsent_.empty() || !due_.empty() || !woken_.empty()) ArmLocked();
}

// A socket with room is writable at once, so asking for that is also how a woken call gets its
// turn.
void LocalConnection::ArmLocked() {
  armed_ = true;
  const bool has_work = !unsent_.empty() || !due_.empty() || !woken_.empty();
  epoll_event event{
      .events = EPOLLONESHOT | (has_work ? EPOLLOUT : 0U) | (unsent_.empty() ? EPOLLIN : 0U),
      .data = {.u64 = tag_}};
  epoll_ctl(poller_->get(), EPOLL_CTL_MOD, socket_.get(), &event);
}

}  // namespace treadle::api
