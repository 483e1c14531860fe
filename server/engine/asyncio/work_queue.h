// The work of one event loop of treadle.asyncio, and the fibers that do it: a stepper on each
// carrier, while there is enough. Tasks belong to none of them, so each step may be on another.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/engine/core/python.h"
#include "server/engine/fibers/fiber_group.h"

namespace treadle::engine::asyncio {

struct Work {
  // It must leave no exception set.
  void (*run)(Work&) = nullptr;
  py::object target, callback, context;
};

// Any thread that is attached to Python may call any method. What a step posts is held back until
// the step ends, waits or turns out long: so short steps keep asyncio's order of events.
class WorkQueue : public std::enable_shared_from_this<WorkQueue> {
 public:
  using Alarm = std::pair<concurrent::Deadline, uint64_t>;

  // Each stepper begins by calling `enter`.
  WorkQueue(std::shared_ptr<fibers::FiberGroup> fiber_group, py::object enter);

  void Post(Work work);
  Alarm PostAt(concurrent::Deadline when, Work work);
  void Cancel(Alarm alarm);
  // Has `poll` called whenever `fd` can be read, and now and then besides. Call it at most once.
  void Watch(int fd, py::object poll);
  // No work starts before then. It is for a step that runs outside the queue.
  void HoldUntil(concurrent::Deadline when);
  // Drops all work, also any that is posted later, and interrupts the steps that are under way.
  void Close();
  // Whether work that had begun by then is still under way.
  bool HasStepFrom(concurrent::Deadline time);

  struct Step {
    const void* stepper = nullptr;
    concurrent::Deadline began = concurrent::kNever;
  };
  // That which this thread is running, of any queue.
  static Step CurrentStep();

 private:
  class Stepper;
  struct CarrierEntry {
    Stepper* stepper = nullptr;
    bool reserved = false;  // For a stepper that has yet to start.
    std::optional<concurrent::Deadline> idle_until;
  };

  Stepper* CurrentStepper();
  concurrent::Deadline NextAlarmLocked() const;
  // Releases the lock. First, if work or a time would otherwise go unnoticed, it wakes a stepper,
  // or starts one.
  void WakeAndUnlock(std::unique_lock<std::mutex>& lock);

  const std::shared_ptr<fibers::FiberGroup> fiber_group_;
  fibers::CarrierPool& carrier_pool_;

  std::mutex mutex_;
  std::deque<Work> ready_;
  absl::btree_map<Alarm, Work> alarms_;
  uint64_t alarms_set_ = 0;
  concurrent::Deadline held_until_;
  std::vector<CarrierEntry> entries_;  // By carrier.
  absl::flat_hash_set<Stepper*> steppers_;
  py::object enter_, poll_;
  int watched_ = -1;
  bool closed_ = false;
};

}  // namespace treadle::engine::asyncio
