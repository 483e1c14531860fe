// An engine's carriers, and the monitor: a thread that looks at them every 10 ms while they work.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "server/concurrent/channel.h"
#include "server/engine/fibers/carrier.h"

namespace treadle::engine::fibers {

// Any thread may call any method.
class CarrierPool {
 public:
  // The first call starts the threads, and adapts the standard library. It needs the interpreter.
  static CarrierPool& Of(Engine& engine);
  // Wakes the fibers that wait for a descriptor which has been closed.
  static void NotifyClosed(int fd);

  // One for each worker, and behind them those that have been needed as spares.
  std::span<const std::unique_ptr<Carrier>> carriers() const { return {carriers_.data(), size_}; }
  size_t width() const { return width_; }
  size_t capacity() const { return carriers_.size(); }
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
  void WakeMonitor();

 private:
  explicit CarrierPool(Engine& engine);
  void AddCarrier();
  [[noreturn]] void Monitor();
  // Returns whether any carrier is at work.
  bool Tick();

  Engine& engine_;
  const size_t width_;
  std::vector<std::unique_ptr<Carrier>> carriers_;
  std::atomic<size_t> size_ = 0;
  std::atomic<bool> monitor_asleep_ = false;
  concurrent::Channel<std::monostate> woken_{1};
};

}  // namespace treadle::engine::fibers
