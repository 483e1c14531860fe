// An engine's carriers, and the overseer: a thread that looks at them every 10 ms while they work.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "server/concurrent/channel.h"
#include "server/engine/host.h"
#include "server/engine/routines/carrier.h"

namespace treadle::engine::routines {

// Any thread may call any method.
class Fleet {
 public:
  // The first call starts the threads, and adapts the standard library. It needs the interpreter.
  static Fleet& Of(Host& host);
  // Wakes the fibers that wait for a descriptor which has been closed.
  static void Dismiss(int fd);

  // One for each worker, and behind them those that have been needed as spares.
  std::span<const std::unique_ptr<Carrier>> carriers() const { return {carriers_.data(), size_}; }
  size_t width() const { return host_.settings.workers; }
  // Visits as many as there are workers, with spares in the place of those that are stalled. `turn`
  // picks which comes first.
  template <typename Visit>
  void ForEachInUse(size_t turn, Visit visit) const {
    for (size_t i = 0, seen = 0, size = size_; i < size && seen < width(); ++i) {
      Carrier& carrier = *carriers_[i < width() ? (turn + i) % width() : i];
      if (carrier.stalled()) continue;
      ++seen;
      visit(carrier);
    }
  }
  bool IsInUse(const Carrier& carrier) const;
  void RouseOverseer();

 private:
  explicit Fleet(Host& host);
  void Hire();
  [[noreturn]] void Oversee();
  // Returns whether any carrier is at work.
  bool Tick();

  Host& host_;
  std::vector<std::unique_ptr<Carrier>> carriers_;
  std::atomic<size_t> size_ = 0;
  std::atomic<bool> dozing_ = false;
  concurrent::Channel<std::monostate> roused_{1};
};

}  // namespace treadle::engine::routines
