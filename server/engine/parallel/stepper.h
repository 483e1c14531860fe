// A fiber that does a pool's work. It has its carrier's station until a step waits in a blocking
// call, when another takes that over.
#pragma once

#include <variant>

#include "server/concurrent/channel.h"
#include "server/engine/parallel/pool.h"

namespace treadle::engine::parallel {

class Pool::Stepper final : public routines::Fiber {
 public:
  Stepper(std::shared_ptr<Pool> pool, size_t reservation)
      : Fiber(routines::Stack::kLarge), pool_(std::move(pool)), reservation_(reservation) {}

  // Null outside one.
  static Stepper* Running();
  const Pool& pool() const { return *pool_; }
  // Never, between steps. Any thread may ask.
  concurrent::Deadline began() const { return began_.load(std::memory_order_acquire); }

  void HoldBack(Work work);
  void Ring() { bell_.TrySend({}); }

 private:
  void Run() noexcept override;
  void OnResume() override;
  void OnSuspend(bool parks) override;
  void OnHeldUp() override;

  // None if it is to end.
  std::optional<Work> Next();
  void Idle(concurrent::Deadline until, int watched);
  void Poll();
  bool ClaimStationLocked();
  void LeaveStationLocked();
  void FlushLocked();

  const std::shared_ptr<Pool> pool_;
  const size_t reservation_;
  concurrent::Channel<std::monostate> bell_{1};
  py::object poll_;
  concurrent::Deadline yield_at_;
  std::atomic<concurrent::Deadline> began_ = concurrent::kNever;

  std::mutex outbox_mutex_;
  std::vector<Work> outbox_;
};

}  // namespace treadle::engine::parallel
