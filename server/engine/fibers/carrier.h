// A thread that runs fibers, of any jobs. It holds one of the engine's slots while it has any to
// run, as a worker does for a task.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/container/btree_set.h"
#include "server/engine/core/slot_lease.h"
#include "server/engine/fibers/fiber.h"
#include "server/engine/fibers/poller.h"

namespace treadle::engine::fibers {

class CarrierPool;

class Carrier {
 public:
  // Starts the thread, which never ends.
  Carrier(Engine& engine, CarrierPool& carrier_pool, size_t number);

  // Any thread may call these.

  size_t number() const { return number_; }
  bool stalled() const { return lease_.revoked(); }
  // Takes a fiber that has not started, and owns it from then on.
  void Post(Fiber& fiber);
  // Gives up to `share` of those back, from 0 to 1.
  std::vector<Fiber*> TakeUnstarted(double share);
  void MakeReady(Fiber& fiber);
  // Returns whether it was asleep.
  bool Wake();

  // For its own thread.

  StateSwitcher& switcher() { return *switcher_; }
  Poller& poller() { return poller_; }
  StackPool& stacks(size_t bytes) { return bytes == Stack::kSmall ? small_stacks_ : large_stacks_; }
  // Has the monitor tell `fiber`, which is running, when it is held up. Null ends that.
  void Observe(Fiber* fiber);
  void Requeue(Fiber& fiber) { yielded_.push_back(&fiber); }
  void SetAlarm(concurrent::Deadline when, Fiber& fiber) { alarms_.emplace(when, &fiber); }
  void ClearAlarm(concurrent::Deadline when, Fiber& fiber) { alarms_.erase({when, &fiber}); }

  // For the monitor, once in each tick. Has a fiber yield that has run since the last, and gives
  // up the slot if that is blocked.
  enum class Status : uint8_t { kIdle, kMoving, kHeldUp, kStalled };
  Status Inspect();

 private:
  [[noreturn]] void Run();
  void Gather(bool thorough);
  void RunRound();
  void RunFiber(Fiber& fiber);
  void AwaitWork();
  bool HasWork() const { return !ready_.empty() || inbox_ != nullptr || unstarted_count_ > 0; }
  bool Spin();
  void EnsureSlot();
  bool IsBlocked();
  static void Preempt(void* carrier);

  CarrierPool& carrier_pool_;
  const size_t number_;
  SlotLease lease_;
  Poller poller_;

  // Its own thread's.
  std::optional<StateSwitcher> switcher_;
  StackPool small_stacks_{Stack::kSmall};
  StackPool large_stacks_{Stack::kLarge};
  std::deque<Fiber*> ready_;
  std::vector<Fiber*> yielded_;
  absl::btree_set<std::pair<concurrent::Deadline, Fiber*>> alarms_;
  std::vector<uint64_t> others_switches_;
  clockid_t cpu_clock_ = 0;

  // Odd while it is in a fiber.
  alignas(64) std::atomic<uint64_t> switches_ = 0;
  std::atomic<uint64_t> ticks_ = 0;
  std::atomic<bool> visit_pending_ = false;

  alignas(64) concurrent::Mutex mutex_;
  std::deque<Fiber*> unstarted_ ABSL_GUARDED_BY(mutex_);
  std::atomic<size_t> unstarted_count_ = 0;

  // The last of the fibers that other threads have woken. With no lock, that moves one cache line.
  alignas(64) std::atomic<Fiber*> inbox_ = nullptr;
  alignas(64) std::atomic<bool> asleep_ = false;

  concurrent::Mutex observed_mutex_;
  Fiber* observed_ ABSL_GUARDED_BY(observed_mutex_) = nullptr;

  // The monitor's.
  alignas(64) uint64_t switches_seen_ = 0;
  int64_t cpu_seen_ns_ = 0;
};

}  // namespace treadle::engine::fibers
