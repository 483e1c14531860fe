#include "server/engine/link.h"

namespace treadle::engine {

Link::Link(int socket) : socket_(socket) {
  writer_ = std::jthread([this] {
    while (std::optional<internal::Report> report = outbox_.Receive()) {
      internal::Reports frame;
      for (size_t bytes = 0; report; report = outbox_.TryReceive()) {
        bytes += report->ByteSizeLong();
        *frame.add_reports() = *std::move(report);
        if (bytes >= wire::kFrameTarget) break;
      }
      Write(frame);
    }
  });
}

void Link::SendNow(internal::Report report) {
  internal::Reports frame;
  *frame.add_reports() = std::move(report);
  Write(frame);
}

void Link::Write(const internal::Reports& frame) {
  const std::scoped_lock lock(writing_);
  // If the daemon is gone, Receive() says so.
  wire::WriteFrame(socket_, frame).IgnoreError();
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
