// How a task sleeps. Every wait in this folder goes through the calling task's Waiter, so that a
// host can decide what sleeping means: an engine worker, for one, first detaches from Python.
//
//   MyWaiter waiter;
//   Waiter::Scope scope(waiter);
//   channel.Receive();  // Calls waiter.Park() if it has to wait.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace treadle::concurrent {

// Monotonic, so that setting the system's clock moves no deadline.
using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
inline constexpr Deadline kNever = Deadline::max();

// `seconds` as a duration, held below a century so that adding it to a time cannot overflow.
Clock::duration Seconds(double seconds);

class Waiter {
 public:
  // Makes `waiter` the calling thread's, for as long as the scope lives.
  class Scope {
   public:
    explicit Scope(Waiter& waiter);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Waiter* previous_;
  };

  // The innermost Scope's waiter, or else the thread's own ThreadWaiter.
  static Waiter& Current();

  virtual ~Waiter() = default;

  // Sleeps until Wake() or `deadline`. A Wake() that came first is not lost. It may return early,
  // so callers check their condition again. Only the owning task calls it, with no lock held.
  virtual void Park(Deadline deadline) = 0;

  // Any thread may call it, also with locks held. It never blocks for long.
  virtual void Wake() = 0;

  // Whether the task's wait is to end as if its deadline had passed. It is asked, with locks held,
  // before each Park(); so whoever makes it true calls Wake() next.
  virtual bool GivesUp() { return false; }
};

// Tells the core that this thread is spinning.
inline void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Blocks the operating system's thread.
class ThreadWaiter : public Waiter {
 public:
  void Park(Deadline deadline) override;
  void Wake() override;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
};

}  // namespace treadle::concurrent
