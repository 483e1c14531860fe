// The fibers of one job, or of one task of a lane.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "server/concurrent/wait_group.h"
#include "server/engine/core/engine.h"
#include "server/engine/core/python.h"
#include "server/engine/fibers/fiber.h"

namespace treadle::engine::fibers {

class CarrierPool;

// Any thread may call any method.
class FiberGroup : public std::enable_shared_from_this<FiberGroup> {
 public:
  static constexpr size_t kMaxFibers = 200'000;

  // `owner` is what tells it from other groups, also before they exist.
  FiberGroup(Engine& engine, uint64_t job, int priority, const void* owner)
      : engine_(engine), job_(job), priority_(priority), owner_(owner) {}

  Engine& engine() const { return engine_; }
  bool ended() const { return ended_; }
  uint64_t job() const { return job_; }
  int priority() const { return priority_; }
  const void* owner() const { return owner_; }
  size_t size() const { return size_; }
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

  // Has Interrupted raised once in each fiber; those that have not started never will. Until none
  // is left it lends the carriers a slot, since stopping must not wait for other jobs' long calls.
  void Interrupt();
  // Interrupts them again and again until none is left, or the grace for stopping is over. Returns
  // how many are left. No more can start.
  size_t End();

  // For finding a deadlock.

  // While it lives, a worker is in a wait that only this job's code can end, unless `woken` is set.
  class Stuck {
   public:
    Stuck(FiberGroup& fiber_group, const std::atomic<bool>& woken);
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
  // What treadle_engine.stack_here() gives in each fiber that is parked. It needs the interpreter.
  py::list CollectStacks();
  void ReportStack();

 private:
  struct StackRequest {
    py::list stacks;
    concurrent::WaitGroup unanswered;
  };

  Carrier& ChooseLocked();
  void UnlinkLocked(Fiber& fiber);
  void LinkLocked(Fiber& fiber);

  Engine& engine_;
  const uint64_t job_;
  const int priority_;
  const void* const owner_;
  std::atomic<uint32_t> interrupts_ = 0;
  std::atomic<bool> ended_ = false;  // Set under the mutex.

  alignas(64) std::mutex mutex_;
  CarrierPool* carrier_pool_ = nullptr;
  bool lending_ = false;
  Fiber* newest_ = nullptr;
  std::atomic<size_t> size_ = 0;
  std::vector<uint32_t> by_carrier_;
  uint64_t arrivals_ = 0;  // Of fibers, and of stuck workers.
  concurrent::Channel<std::monostate> emptied_{1};
  std::vector<const std::atomic<bool>*> stuck_;
  std::weak_ptr<StackRequest> stack_request_;
};

}  // namespace treadle::engine::fibers
