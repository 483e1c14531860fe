#include "server/engine/core/link.h"

namespace treadle::engine {
namespace {

using concurrent::MutexLock;

// In a flood of short calls, a frame for each would cost both processes more than the calls do.
constexpr auto kWriteInterval = std::chrono::microseconds(500);

}  // namespace

Link::Link(int socket) : socket_(socket), writer_([this] { WriteQueued(); }) {}

void Link::Send(internal::Report&& report) {
  Queue(report);
  urgent_.TrySend({});
}

void Link::SendSoon(internal::Report&& report) {
  if (Queue(report)) any_.TrySend({});
}

void Link::SendNow(internal::Report&& report) {
  if (const MutexLock lock(mutex_); true) queued_.Add(report);
  Flush();
}

bool Link::Queue(const internal::Report& report) {
  MutexLock lock(mutex_);
  const bool is_first = queued_.size() == 0;
  queued_.Add(report);
  const bool is_full = queued_.size() >= wire::kFrameTarget;
  lock.unlock();
  if (is_full) full_.Send({});
  return is_first;
}

void Link::Flush() {
  const MutexLock writing(writing_);
  if (const MutexLock lock(mutex_); true) queued_.Take(being_written_);
  // If the daemon is gone, Receive() says so.
  wire::SendAll(socket_, being_written_).IgnoreError();
}

void Link::WriteQueued() {
  const auto await = [this](bool for_any, concurrent::Deadline deadline) {
    auto any = any_.ReceiveCase();
    auto urgent = urgent_.ReceiveCase();
    auto full = full_.ReceiveCase();
    return concurrent::Select({for_any ? &any : nullptr, &urgent, &full}, deadline) !=
           concurrent::kNoCase;
  };
  while (true) {
    await(/*for_any=*/true, concurrent::kNever);
    do {
      Flush();
    } while (await(/*for_any=*/false, concurrent::Clock::now() + kWriteInterval));
  }
}

std::optional<internal::Orders> Link::Receive() {
  internal::Orders orders;
  while (true) {
    const absl::StatusOr<bool> whole = frames_.Next(orders);
    if (!whole.ok()) return std::nullopt;
    if (*whole) return orders;
    if (!frames_.Receive(socket_, 0)) return std::nullopt;
  }
}

}  // namespace treadle::engine
