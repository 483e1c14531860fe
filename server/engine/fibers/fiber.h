// Code with a stack of its own, whose waits leave its thread free. It may start on any carrier, and
// then stays there: Python's frames and native code's thread-locals cannot move.
#pragma once

#include <atomic>
#include <boost/context/fiber.hpp>
#include <cstdint>
#include <memory>

#include "server/concurrent/waiter.h"
#include "server/engine/fibers/internals.h"
#include "server/engine/fibers/stack.h"

namespace treadle::engine::fibers {

class Carrier;
class FiberGroup;

// But for Wake(), only its carrier's thread may call its methods.
class Fiber : public concurrent::Waiter {
 public:
  explicit Fiber(size_t stack_bytes);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Null outside a fiber, and in the child of a fork.
  static Fiber* Current();

  FiberGroup& fiber_group() const { return *fiber_group_; }
  Carrier& carrier() const { return *carrier_; }

  // For the fiber itself. Never call these from a catch block, or from under a function that
  // pybind11 has bound: both keep their state by thread.

  void Park(concurrent::Deadline deadline) override;
  // Unlike its address, no other fiber ever has it.
  uint64_t Serial();
  // Lets the others that are ready go first.
  void Yield();
  // Whether it, or its group, has been interrupted since it last called AcknowledgeInterrupt().
  bool GivesUp() override;
  void AcknowledgeInterrupt();
  // It is interrupted in a moment, and for no reason before then.
  void DelayInterrupt();
  // Says of its next Park() that only its own job's code can end it.
  void SetWaitIsJobLocal(bool job_local) {
    wait_is_job_local_.store(job_local, std::memory_order_relaxed);
  }

  // It is interrupted a moment after that, and the daemon holds it to it.
  void SetDeadline(concurrent::Deadline deadline);

  // Any thread may call these.
  void Wake() override;
  // Interrupts this fiber alone, unless it is about to end.
  void InterruptSoon();

  // What a crash is blamed on: as in wire::Page::Slot. It is set before the fiber starts, by
  // default to that of the code which makes it.
  uint64_t item_plus_one() const { return item_plus_one_; }
  void SetItem(uint64_t item_plus_one) { item_plus_one_ = item_plus_one; }
  // Zero if it has none.
  int64_t deadline_ns() const { return deadline_ns_; }

  // For the monitor, if its carrier observes it: it has not paused for a whole tick.
  virtual void OnHeldUp() {}

  // For its carrier. Runs it until it waits or ends, and returns whether it has ended.
  bool Resume(Carrier& carrier);

 protected:
  // Its work, which must leave it with no Python objects. If an exception is set when it is called,
  // that is why the work cannot be done.
  virtual void Run() noexcept = 0;
  // Around each pause. They must not wait, or run Python.
  virtual void OnSuspend(bool /*parks*/) {}
  virtual void OnResume() {}

 private:
  friend class Carrier;
  friend class FiberGroup;
  enum class State : uint8_t { kRunning, kWoken, kParked };

  void Start();
  void Suspend(bool parks);

  std::atomic<State> state_ = State::kRunning;
  std::atomic<bool> wait_is_job_local_ = false;
  std::atomic<bool> must_report_stack_ = false;
  std::atomic<uint32_t> parks_ = 0;
  std::atomic<concurrent::Deadline> interrupt_at_ = concurrent::kNever;
  bool interrupt_delayed_ = false;
  uint64_t item_plus_one_ = 0;
  int64_t deadline_ns_ = 0;
  uint64_t serial_ = 0;  // Given on first use.
  Carrier* carrier_ = nullptr;
  Fiber* next_in_inbox_ = nullptr;
  // Where to jump to: the carrier while the fiber runs, and otherwise the fiber.
  boost::context::fiber other_side_;
  Stack stack_;
  PythonState python_state_;

  // Its group's.
  std::shared_ptr<FiberGroup> fiber_group_;
  uint32_t acknowledged_ = 0;
  uint32_t counted_on_ = 0;
  Fiber* older_ = nullptr;
  Fiber* newer_ = nullptr;
};

}  // namespace treadle::engine::fibers
