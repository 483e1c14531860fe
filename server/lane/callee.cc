#include "server/lane/callee.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>

namespace treadle::lane {
namespace {

constexpr size_t kMaxHeldUpOutput = size_t{8} << 20;
constexpr size_t kMaxUnreadBytes = size_t{64} << 20;

Layout& LayoutIn(const Mapping& memory) {
  if (memory.bytes().size() != sizeof(Layout)) throw ProtocolError("its memory has another layout");
  return *reinterpret_cast<Layout*>(memory.bytes().data());
}

size_t CostOf(const Body& body) { return sizeof(Envelope) + sizeof(Body) + body.bytes().size(); }

}  // namespace

Callee::Callee(Ends ends)
    : ends_(std::move(ends)),
      memory_(std::exchange(ends_.memory, Fd()), /*shared=*/true),
      layout_(LayoutIn(memory_)),
      tasks_(layout_.tasks, ends_.attachments),
      replies_(layout_.replies, ends_.attachments, kMaxUnreadBytes) {
  Check(fcntl(ends_.wakeup.get(), F_SETFL, O_NONBLOCK), "fcntl");
}

bool Callee::TryTake(Work& work) {
  if (held_up()) return false;
  // A client sends no more functions in a row, unless it withdraws the tasks between them.
  for (size_t read = 0; read < kFunctionPlaces && tasks_.TryReceive(work.envelope, work.arguments);
       ++read) {
    std::shared_ptr<const Body>& function = functions_[work.envelope.function];
    if (work.envelope.kind == Kind::kFunction) {
      function = std::make_shared<Body>(std::exchange(work.arguments, {}));
      continue;
    }
    if (work.envelope.kind != Kind::kTask || function == nullptr) {
      throw ProtocolError("a message is no task, or has no function");
    }
    if (work.function != function) work.function = function;
    return true;
  }
  AskForMore();
  return false;
}

void Callee::AskForMore() {
  if (layout_.tasks_held_up == 0 || ClearFlag(layout_.tasks_held_up) == 0) return;
  tasks_.ring().Free();
  SendWord(ends_.control, kWakeUp);
}

bool Callee::RequestWakeUp() {
  if (HasWork()) return false;
  layout_.engine_asleep = 1;
  if (!held_up()) AskForMore();
  return !HasWork();
}

void Callee::Reply(const Envelope& envelope, Body body) {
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
  if (held_up() && layout_.replies_held_up.exchange(1) == 0) SendWord(ends_.control, kWakeUp);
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
