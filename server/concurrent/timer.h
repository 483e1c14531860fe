// A time that a Select can wait for, once or again and again. Any thread may call any method.
//
//   Timer ticker;
//   ticker.Set(Clock::now() + 1s, /*period=*/1s);
//   auto tick = ticker.FireCase();
//   Select({&tick, &job});
//
// It needs no thread: whoever looks or waits consults the clock. Each firing goes to one taker, and
// those that nobody took in time count as one.
#pragma once

#include <mutex>

#include "server/concurrent/select.h"

namespace treadle::concurrent {

class Timer {
 public:
  class Firing final : public Case {
   public:
    // When it was due, once the case has been chosen.
    Deadline due = kNever;

   private:
    friend Timer;
    explicit Firing(Timer& timer) : Case(timer.mutex_, timer.waiting_), timer_(timer) {}
    bool TryLocked() override;
    Deadline ReadyAtLocked() const override { return timer_.next_; }
    Timer& timer_;
  };

  // Drops a firing that has not been taken, and returns whether there was one, due or not. kNever
  // stops the timer; with no period it fires once.
  bool Set(Deadline next, Clock::duration period = {});
  // kNever if it is stopped.
  Deadline next() const;

  Firing FireCase() { return Firing(*this); }

 private:
  mutable std::mutex mutex_;
  Deadline next_ = kNever;
  Clock::duration period_{};
  WaitList waiting_;
};

}  // namespace treadle::concurrent
