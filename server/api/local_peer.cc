#include "server/api/local_peer.h"

#include <sys/epoll.h>
#include <sys/socket.h>

namespace treadle::api {
namespace {

// So that one caller's flood leaves the others their turns.
constexpr int kReadsPerTurn = 32;

}  // namespace

LocalPeer::LocalPeer(posix::Fd socket, std::shared_ptr<const posix::Fd> poller, uint64_t tag,
                     Backend& backend)
    : socket_(std::move(socket)), poller_(std::move(poller)), tag_(tag), backend_(backend) {}

LocalPeer::Fate LocalPeer::Serve() {
  if (const std::scoped_lock lock(mutex_); true) {
    armed_ = false;
    if (std::exchange(busy_, true)) return Fate::kGoesOn;
  }
  if (const Fate fate = Converse(); fate != Fate::kGoesOn) return fate;
  active_ = !calls_.empty() || !unsent_.empty();
  const std::scoped_lock lock(mutex_);
  busy_ = false;
  ArmLocked();
  return Fate::kGoesOn;
}

posix::Fd LocalPeer::Leave() {
  if (std::unique_lock lock(mutex_); true) {
    sent_directly_.wait(lock, [this] { return !sends_directly_; });
    busy_ = true;
  }
  calls_.clear();
  ended_.clear();
  epoll_ctl(poller_->get(), EPOLL_CTL_DEL, socket_.get(), nullptr);
  return std::move(socket_);
}

LocalPeer::Fate LocalPeer::Converse() {
  if (char first = 0; !std::exchange(greeted_, true)) {
    if (recv(socket_.get(), &first, 1, MSG_PEEK) != 1) return Fate::kClosed;
    if (first != 0) return Fate::kSpeaksGrpc;
  }
  ended_.clear();
  if (unsent_.empty() && !Read()) return Fate::kClosed;
  if (const std::scoped_lock lock(mutex_); true) due_.merge(std::exchange(woken_, {}));
  // In turn, and only while the caller keeps up.
  for (auto turn = std::exchange(due_, {}); !turn.empty();) {
    if (unsent_.size() >= kResponseTarget) {
      due_.merge(turn);
      break;
    }
    Answer(turn.extract(turn.begin()).value());
  }
  return Write() ? Fate::kGoesOn : Fate::kClosed;
}

bool LocalPeer::Read() {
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

void LocalPeer::Handle(const v1::LocalCall& message) {
  const uint64_t id = message.id();
  if (!message.method().empty()) {
    auto exchange = Exchange::Start(message.method(), backend_, [weak = weak_from_this(), id] {
      if (const std::shared_ptr<LocalPeer> self = weak.lock()) self->Wake(id);
    });
    if (!exchange.ok()) return End(id, exchange.status());
    calls_[id] = {.exchange = *std::move(exchange),
                  .credit = message.credit() == 0 ? uint64_t{1} << 62 : 0};
  }
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  if (message.cancel()) return static_cast<void>(calls_.erase(found));
  Call& call = found->second;
  call.credit += message.credit();
  if (message.has_request()) {
    if (calls_.size() == 1 && frames_.empty()) call.exchange->NoteAlone();
    if (const absl::Status status = call.exchange->Take(message.request()); !status.ok()) {
      return End(id, status);
    }
  }
  if (message.last()) call.exchange->Close();
  due_.insert(id);
}

void LocalPeer::Answer(uint64_t id) {
  const auto found = calls_.find(id);
  if (found == calls_.end() || found->second.credit == 0) return;
  std::string response;
  const absl::StatusOr<Step> step = found->second.exchange->Next(response);
  if (!step.ok()) return End(id, step.status());
  v1::LocalReply reply;
  reply.set_id(id);
  if (step->send) reply.set_response(std::move(response));
  if (step->then == Step::Then::kEnd) return End(id, absl::OkStatus(), std::move(reply));
  if (step->send) {
    --found->second.credit;
    wire::AppendFrame(reply, unsent_);
  }
  if (step->then == Step::Then::kStop) End(id, wire::StoppingError());
  if (step->then == Step::Then::kAskAgain) due_.insert(id);
}

void LocalPeer::End(uint64_t id, const absl::Status& status, v1::LocalReply reply) {
  if (const auto call = calls_.extract(id); call && sends_directly_) {
    ended_.push_back(std::move(call.mapped().exchange));
  }
  reply.set_id(id);
  reply.set_end(true);
  reply.set_code(status.raw_code());
  reply.set_error(status.message().substr(0, kMaxErrorBytes));
  if (!status.ok()) *reply.mutable_detail() = wire::DetailOf(status);
  wire::AppendFrame(reply, unsent_);
}

bool LocalPeer::Write() {
  if (unsent_.empty()) return true;
  const ssize_t sent = send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN || errno == EINTR;
  unsent_.erase(0, sent);
  if (unsent_.empty() && due_.empty()) unsent_.shrink_to_fit();
  return true;
}

void LocalPeer::Wake(uint64_t id) {
  std::unique_lock lock(mutex_);
  const auto call = busy_ ? calls_.end() : calls_.find(id);
  if (busy_ || call == calls_.end() || !call->second.exchange->only_passes_on()) {
    if (woken_.insert(id).second && !busy_) ArmLocked();
    return;
  }
  // Waking another thread to send it would take longer than sending it.
  busy_ = sends_directly_ = true;
  lock.unlock();
  Answer(id);
  Write();  // If the caller has gone, the poller says so.
  active_ = !calls_.empty() || !unsent_.empty();
  lock.lock();
  busy_ = sends_directly_ = false;
  sent_directly_.notify_all();
  if (!armed_ || !unsent_.empty() || !due_.empty() || !woken_.empty()) ArmLocked();
}

// A socket with room is writable at once, so asking for that is also how a woken call gets its
// turn.
void LocalPeer::ArmLocked() {
  armed_ = true;
  const bool has_work = !unsent_.empty() || !due_.empty() || !woken_.empty();
  epoll_event event{
      .events = EPOLLONESHOT | (has_work ? EPOLLOUT : 0U) | (unsent_.empty() ? EPOLLIN : 0U),
      .data = {.u64 = tag_}};
  epoll_ctl(poller_->get(), EPOLL_CTL_MOD, socket_.get(), &event);
}

}  // namespace treadle::api
