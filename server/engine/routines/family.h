// The fibers of one job, or of one task of a lane.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "server/concurrent/wait_group.h"
#include "server/engine/host.h"
#include "server/engine/python.h"
#include "server/engine/routines/fiber.h"

namespace treadle::engine::routines {

class Fleet;

// Any thread may call any method.
class Family : public std::enable_shared_from_this<Family> {
 public:
  static constexpr size_t kMaxFibers = 200'000;

  // `owner` is what tells it from other families, also before they exist.
  Family(Host& host, uint64_t job, int priority, const void* owner)
      : host_(host), job_(job), priority_(priority), owner_(owner) {}

  Host& host() const { return host_; }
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
  // Hands an unstarted fiber to the carrier that has the fewest of this family's, or to this one.
  void Place(Fiber& fiber);
  void Place(Fiber& fiber, Carrier& carrier);
  // Destroys a fiber that has ended.
  static void Bury(Fiber& fiber);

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
    Stuck(Family& family, const std::atomic<bool>& woken);
    ~Stuck();
    Stuck(const Stuck&) = delete;
    Stuck& operator=(const Stuck&) = delete;

   private:
    Family& family_;
    const std::atomic<bool>& woken_;
  };
  // None unless `workers` workers and all fibers are stuck. If two calls give the same number, none
  // of them has moved in between.
  std::optional<uint64_t> Census(size_t workers);
  // What treadle_engine.stack_here() gives in each fiber that is parked. It needs the interpreter.
  py::list CallRoll();
  void AnswerRollCall();

 private:
  struct RollCall {
    py::list stacks;
    concurrent::WaitGroup unanswered;
  };

  Carrier& ChooseLocked();
  void UnlinkLocked(Fiber& fiber);
  void LinkLocked(Fiber& fiber);

  Host& host_;
  const uint64_t job_;
  const int priority_;
  const void* const owner_;
  std::atomic<uint32_t> interrupts_ = 0;
  std::atomic<bool> ended_ = false;  // Set under the mutex.

  alignas(64) std::mutex mutex_;
  Fleet* fleet_ = nullptr;
  bool lending_ = false;
  Fiber* youngest_ = nullptr;
  std::atomic<size_t> size_ = 0;
  std::vector<uint32_t> by_carrier_;
  uint64_t arrivals_ = 0;  // Of fibers, and of stuck workers.
  concurrent::Channel<std::monostate> emptied_{1};
  std::vector<const std::atomic<bool>*> stuck_;
  std::weak_ptr<RollCall> roll_call_;
};

}  // namespace treadle::engine::routines
