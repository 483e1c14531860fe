// Code with a stack of its own, whose waits leave its thread free. It may start on any carrier, and
// then stays there: Python's frames and native code's thread-locals cannot move.
#pragma once

#include <atomic>
#include <boost/context/fiber.hpp>
#include <cstdint>
#include <memory>

#include "server/concurrent/waiter.h"
#include "server/engine/routines/internals.h"
#include "server/engine/routines/stack.h"

namespace treadle::engine::routines {

class Carrier;
class Family;

// But for Wake(), only its carrier's thread may call its methods.
class Fiber : public concurrent::Waiter {
 public:
  explicit Fiber(size_t stack_bytes);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Null outside a fiber, and in the child of a fork.
  static Fiber* Current();

  Family& family() const { return *family_; }
  Carrier& carrier() const { return *carrier_; }

  // For the fiber itself. Never call these from a catch block, or from under a function that
  // pybind11 has bound: both keep their state by thread.

  void Park(concurrent::Deadline deadline) override;
  // Unlike its address, no other fiber ever has it.
  uint64_t Serial();
  // Lets the others that are ready go first.
  void Yield();
  // Whether it, or its family, has been interrupted since it last called Heed().
  bool GivesUp() override;
  void Heed();
  // It is interrupted in a moment, and for no reason before then.
  void Reprieve();
  // Says of its next Park() that only its own job's code can end it.
  void SetWaitsOnKin(bool on_kin) { waits_on_kin_.store(on_kin, std::memory_order_relaxed); }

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

  // For the overseer, if its carrier attends to it: it has not paused for a whole tick.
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
  friend class Family;
  enum class State : uint8_t { kRunning, kWoken, kParked };

  void Start();
  void Suspend(bool parks);

  std::atomic<State> state_ = State::kRunning;
  std::atomic<bool> waits_on_kin_ = false;
  std::atomic<bool> must_answer_ = false;
  std::atomic<uint32_t> parks_ = 0;
  std::atomic<concurrent::Deadline> interrupt_at_ = concurrent::kNever;
  bool reprieved_ = false;
  uint64_t item_plus_one_ = 0;
  int64_t deadline_ns_ = 0;
  uint64_t serial_ = 0;  // Given on first use.
  Carrier* carrier_ = nullptr;
  Fiber* earlier_mail_ = nullptr;
  // Where to jump to: the carrier while the fiber runs, and otherwise the fiber.
  boost::context::fiber other_side_;
  Stack stack_;
  Strand strand_;

  // Its family's.
  std::shared_ptr<Family> family_;
  uint32_t heeded_ = 0;
  uint32_t counted_on_ = 0;
  Fiber* older_ = nullptr;
  Fiber* younger_ = nullptr;
};

}  // namespace treadle::engine::routines
