// A fiber that does a queue's work. It has its carrier's entry until a step waits in a blocking
// call, when another takes that over.
#pragma once

#include <variant>

#include "server/concurrent/channel.h"
#include "server/engine/asyncio/work_queue.h"

namespace treadle::engine::asyncio {

class WorkQueue::Stepper final : public fibers::Fiber {
 public:
  Stepper(std::shared_ptr<WorkQueue> queue, size_t reservation)
      : Fiber(fibers::Stack::kLarge), queue_(std::move(queue)), reservation_(reservation) {}

  // Null outside one.
  static Stepper* Running();
  const WorkQueue& queue() const { return *queue_; }
  // Never, between steps. Any thread may ask.
  concurrent::Deadline began() const { return began_.load(std::memory_order_acquire); }

  void HoldBack(Work work);
  void Notify() { wakeup_.TrySend({}); }

 private:
  void Run() noexcept override;
  void OnResume() override;
  void OnSuspend(bool parks) override;
  void OnHeldUp() override;

  // None if it is to end.
  std::optional<Work> Next();
  void Idle(concurrent::Deadline until, int watched);
  void Poll();
  bool ClaimCarrierLocked();
  void LeaveCarrierLocked();
  void FlushLocked();

  const std::shared_ptr<WorkQueue> queue_;
  const size_t reservation_;
  concurrent::Channel<std::monostate> wakeup_{1};
  py::object poll_;
  concurrent::Deadline yield_at_;
  std::atomic<concurrent::Deadline> began_ = concurrent::kNever;

  std::mutex outbox_mutex_;
  std::vector<Work> outbox_;
};

}  // namespace treadle::engine::asyncio
