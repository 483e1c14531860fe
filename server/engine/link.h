// The engine's end of the socket to its daemon.
#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "server/concurrent/channel.h"
#include "server/wire/frames.h"
#include "treadle/internal/engine.pb.h"

namespace treadle::engine {

class Link {
 public:
  explicit Link(int socket);

  // Queues a report; those that pile up share a frame. Waits if the daemon is far behind.
  void Send(internal::Report report) { outbox_.Send(std::move(report)); }
  // Writes a report before it returns, so that not even a crash loses it. It may overtake queued
  // ones. Call it detached from Python.
  void SendNow(internal::Report report);

  // Blocks for the next frame; none once the daemon is gone. One thread only.
  std::optional<internal::Orders> Receive();

 private:
  void Write(const internal::Reports& frame);

  const int socket_;
  wire::FrameDecoder frames_;
  concurrent::Channel<internal::Report> outbox_{1024};
  std::mutex writing_;
  std::jthread writer_;
};

}  // namespace treadle::engine
