#include "server/lane/callee.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>

namespace treadle::lane {
namespace {

constexpr size_t kMaxHeldUpOutput = size_t{8} << 20;
constexpr size_t kMaxUnreadBytes = size_t{64} << 20;

template <typename Shape>
Shape& LayoutIn(const Mapping& memory) {
  if (memory.bytes().size() != sizeof(Shape)) throw ProtocolError("its memory has another layout");
  return *reinterpret_cast<Shape*>(memory.bytes().data());
}

size_t CostOf(const Body& body) { return sizeof(Envelope) + sizeof(Body) + body.bytes().size(); }

}  // namespace

Callee::Callee(Ends ends)
    : ends_(std::move(ends)),
      memory_(std::exchange(ends_.memory, Fd()), /*shared=*/true),
      own_memory_(std::exchange(ends_.own_memory, Fd()), /*shared=*/true),
      layout_(LayoutIn<Layout>(memory_)),
      own_(LayoutIn<MemberLayout>(own_memory_)),
      id_(own_.id),
      tasks_(layout_.tasks, ends_.task_attachments),
      replies_(own_.replies, ends_.reply_attachments, kMaxUnreadBytes),
      functions_(std::move(ends_.functions)) {
  Check(fcntl(ends_.wakeup.get(), F_SETFL, O_NONBLOCK), "fcntl");
}

bool Callee::TryTake(Work& work) {
  constexpr int kMostTries = 4096;
  if (held_up()) return false;
  for (int tries = 0; tries < kMostTries && !own_.has_left; ++tries) {
    const RingReader::Found found = tasks_.Peek(work.envelope, work.arguments);
    if (found == RingReader::Found::kNothing) break;
    if (work.envelope.kind != Kind::kTask) throw ProtocolError("a message is no task");
    const bool is_withdrawn = found == RingReader::Found::kWithdrawn;
    if (!is_withdrawn) {
      // First, since the client frees a function once its last task has been taken.
      const std::shared_ptr<const Body>& function = functions_.At(work.envelope.function);
      if (work.function != function) work.function = function;
    }
    if (TryClaim(work, is_withdrawn) && !is_withdrawn) return true;
  }
  AskForMore();
  return false;
}

bool Callee::TryClaim(Work& work, bool is_withdrawn) {
  const bool has_attachment = work.envelope.in_attachment != 0;
  if (MemberId nobody = 0;
      has_attachment && !layout_.attachment_reader.compare_exchange_strong(nobody, id_)) {
    sched_yield();
    return false;
  }
  own_.task = is_withdrawn ? 0 : work.envelope.task;
  const bool is_taken = !own_.has_left && tasks_.Take(work.envelope, work.arguments);
  if (!is_taken) own_.task = 0;
  if (has_attachment) Resign(layout_.attachment_reader, id_);
  return is_taken;
}

void Callee::AskForMore() {
  if (layout_.tasks_held_up == 0 || ClearFlag(layout_.tasks_held_up) == 0) return;
  SendWord(ends_.control, kWakeUp);
}

bool Callee::RequestWakeUp() {
  if (HasWork()) return false;
  own_.asleep = 1;
  if (!held_up()) AskForMore();
  return !HasWork();
}

bool Callee::TryLead() {
  MemberId leader = layout_.leader;
  return leader == id_ || (leader == 0 && layout_.leader.compare_exchange_strong(leader, id_));
}

bool Callee::IsLedByAnother() const {
  const MemberId leader = layout_.leader;
  return leader != 0 && leader != id_;
}

void Callee::SetSpinning(bool spinning) {
  // The claim that follows is a full fence, and so is the request for a wake-up.
  layout_.spinner.store(spinning ? id_ : 0, std::memory_order_relaxed);
}

void Callee::Reply(const Envelope& envelope, Body body) {
  if (envelope.kind != Kind::kOutput) {
    const float mean = layout_.mean_seconds.load(std::memory_order_relaxed);
    layout_.mean_seconds.store((mean + envelope.seconds) / 2, std::memory_order_relaxed);
  }
  if (!held_up() && replies_.TrySend(envelope, body)) return WakeClient();
  if (envelope.kind == Kind::kOutput && held_up_bytes_ > kMaxHeldUpOutput) return;
  body.ReleaseDescriptor();
  held_up_bytes_ += CostOf(body);
  held_up_.emplace_back(envelope, std::move(body));
  if (held_up_.size() == 1) SendHeldUp();
}

void Callee::SendHeldUp() {
  while (held_up() && replies_.TrySend(held_up_.front().first, held_up_.front().second)) {
    held_up_bytes_ -= CostOf(held_up_.front().second);
    held_up_.pop_front();
  }
  WakeClient();
  if (held_up() && own_.replies_held_up.exchange(1) == 0) SendWord(ends_.control, kWakeUp);
}

void Callee::WakeClient() {
  if (layout_.sleepers.load(std::memory_order_relaxed) == Layout::kBatchingThread && HasWork()) {
    // Another may just have joined it.
    if (layout_.sleepers.fetch_or(0) == Layout::kBatchingThread) return;
  }
  const uint32_t sleepers = ClearFlag(layout_.sleepers);
  if ((sleepers & (Layout::kThread | Layout::kBatchingThread)) != 0) WakeAll(layout_.wakings);
  if ((sleepers & Layout::kWakeupFd) != 0) eventfd_write(ends_.wakeup.get(), 1);
}

void Callee::SetSpin(int64_t nanoseconds) {
  if (layout_.spin_ns.load(std::memory_order_relaxed) != nanoseconds) layout_.spin_ns = nanoseconds;
}

bool Callee::Listen(std::vector<uint64_t>& cancelled) {
  const bool there = ReceiveWords(ends_.control, cancelled);
  std::erase(cancelled, kWakeUp);
  if (there && held_up()) SendHeldUp();
  return there;
}

void Callee::HangUp() { shutdown(ends_.control.get(), SHUT_RDWR); }

}  // namespace treadle::lane
