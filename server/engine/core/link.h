// The engine's end of the socket to its daemon.
#pragma once

#include <optional>
#include <string>
#include <thread>
#include <variant>

#include "server/concurrent/channel.h"
#include "server/concurrent/mutex.h"
#include "server/wire/frames.h"
#include "treadle/internal/engine.pb.h"

namespace treadle::engine {

class Link {
 public:
  explicit Link(int socket);

  // Reports arrive in the order of these calls, and those that pile up share a frame. Each call
  // waits if the daemon is far behind.

  // Queues a report.
  void Send(internal::Report&& report);
  // The same, but if reports have just been written, it may wait a moment for more.
  void SendSoon(internal::Report&& report);
  // Writes a report before it returns, so that not even a crash loses it. Call it detached from
  // Python.
  void SendNow(internal::Report&& report);
  // The same for those that are queued.
  void Flush();

  // Blocks for the next frame; none once the daemon is gone. One thread only.
  std::optional<internal::Orders> Receive();

 private:
  // Returns whether no other was queued.
  bool Queue(const internal::Report& report);
  [[noreturn]] void WriteQueued();

  const int socket_;
  wire::FrameDecoder frames_;

  concurrent::Mutex mutex_;
  wire::ListEncoder queued_ ABSL_GUARDED_BY(mutex_);

  concurrent::Mutex writing_ ABSL_ACQUIRED_BEFORE(mutex_);
  std::string being_written_ ABSL_GUARDED_BY(writing_);

  // For the writer: there are reports; they must go at once; and their sender waits until they do.
  concurrent::Channel<std::monostate> any_{1};
  concurrent::Channel<std::monostate> urgent_{1};
  concurrent::Channel<std::monostate> full_;
  std::jthread writer_;
};

}  // namespace treadle::engine
