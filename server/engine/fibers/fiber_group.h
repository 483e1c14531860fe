// The fibers of one job, or of one task of a lane.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "server/concurrent/channel.h"
#include "server/concurrent/wait_group.h"
#include "server/engine/core/job_resources.h"
#include "server/engine/fibers/fiber.h"

namespace treadle::engine::fibers {

class CarrierPool;

// Any thread may call any method.
class FiberGroup final : public RoutineGroup, public std::enable_shared_from_this<FiberGroup> {
 public:
  static constexpr size_t kMaxFibers = 200'000;

  explicit FiberGroup(const Owner& owner) : owner_(owner) {}

  const Owner& owner() const { return owner_; }
  size_t size() const override { return size_; }
  bool ended() const override { return ended_; }
  uint32_t interrupts() const { return interrupts_; }

  // Throws LimitExceeded if it has too many fibers, and Interrupted if it has ended; `fiber` is
  // then still the caller's. It needs the interpreter.
  void Start(std::unique_ptr<Fiber>& fiber);
  // The same, but it returns false instead, and runs no Python once any fiber has been started.
  bool TryStart(std::unique_ptr<Fiber>& fiber, Carrier* wanted);
  // Hands an unstarted fiber to the carrier that has the fewest of this group's, or to this one.
  void Place(Fiber& fiber);
  void Place(Fiber& fiber, Carrier& carrier);
  // Destroys a fiber that has ended.
  static void Destroy(Fiber& fiber);

  // Until no fiber is left the carriers have an extra slot, since stopping must not wait for other
  // jobs' long calls.
  void Interrupt() override;
  size_t End() override;

  // For finding a deadlock.

  // While it lives, a worker is in a wait that only this job's code can end, unless `woken` is set.
  class Stuck {
   public:
    Stuck(FiberGroup& group, const std::atomic<bool>& woken);
    ~Stuck();
    Stuck(const Stuck&) = delete;
    Stuck& operator=(const Stuck&) = delete;

   private:
    FiberGroup& fiber_group_;
    const std::atomic<bool>& woken_;
  };
  // None unless `workers` workers and all fibers are stuck. If two calls give the same number, none
  // of them has moved in between.
  std::optional<uint64_t> StuckFingerprint(size_t workers);
  // What reports.stack_here() gives in each fiber that is parked. It needs the interpreter.
  py::list CollectStacks();
  void ReportStack();

 private:
  struct StackRequest {
    py::list stacks;
    concurrent::WaitGroup unanswered;
  };

  Carrier& ChooseLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UnlinkLocked(Fiber& fiber) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LinkLocked(Fiber& fiber) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Owner owner_;
  std::atomic<uint32_t> interrupts_ = 0;
  std::atomic<bool> ended_ = false;  // Set under the mutex.

  alignas(64) concurrent::Mutex mutex_;
  CarrierPool* carrier_pool_ = nullptr;
  bool has_extra_slot_ ABSL_GUARDED_BY(mutex_) = false;
  Fiber* newest_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::atomic<size_t> size_ = 0;
  std::vector<uint32_t> by_carrier_ ABSL_GUARDED_BY(mutex_);
  uint64_t arrivals_ ABSL_GUARDED_BY(mutex_) = 0;  // Of fibers, and of stuck workers.
  concurrent::Channel<std::monostate> emptied_{1};
  std::vector<const std::atomic<bool>*> stuck_ ABSL_GUARDED_BY(mutex_);
  std::weak_ptr<StackRequest> stack_request_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treadle::engine::fibers
