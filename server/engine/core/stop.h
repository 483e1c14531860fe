// The one way to stop user code, whether a worker or a fiber runs it, and whether it was cancelled
// or has run out of time. Each stage is for code that the one before has not stopped.
//
//   ask        Its Context is cancelled. An item that has passed its timeout skips this stage,
//              unless it has a Context of its own, as a coroutine or a lane's task has.
//   interrupt  After kCooperationTime, Interrupted is raised once in its thread and in each of its
//              routines, and its subprocesses are killed. The engine then starts no more jobs.
//   kill       After --stop-grace, the daemon kills the engine.
#pragma once

#include <atomic>
#include <chrono>

#include "server/concurrent/context.h"
#include "server/engine/core/python.h"

namespace treadle::engine {

struct Engine;

inline constexpr auto kCooperationTime = std::chrono::milliseconds(100);

// For the main thread of a worker process. It is SIGRTMIN + 2, for glibc.
inline constexpr int kInterruptSignal = 36;

// How far a job, or a task of a lane, has come. Any thread may call any method, attached or not.
class StopSequence {
 public:
  explicit StopSequence(concurrent::Context context) : context_(std::move(context)) {}

  // Only the first call counts.
  void Ask(concurrent::Deadline now) {
    concurrent::Deadline unset = concurrent::kNever;
    interrupt_at_.compare_exchange_strong(unset, now + kCooperationTime);
    context_.Cancel();
  }
  bool IsInterruptDue(concurrent::Deadline now) const { return now >= interrupt_at_.load(); }
  // For code that the daemon does not time itself. It allows for the watchdog's delay.
  bool IsKillDue(concurrent::Deadline now, double grace_seconds) const {
    return IsInterruptDue(now - kCooperationTime - concurrent::Seconds(grace_seconds));
  }

 private:
  const concurrent::Context context_;
  std::atomic<concurrent::Deadline> interrupt_at_ = concurrent::kNever;
};

// The exception treadle_host.failures.Interrupted.
py::object InterruptedType();

// Raises it in code that does not expect it, and so may leave a lock held or a module's data half
// changed. The first takes effect at the thread's next bytecode; the second throws.
void InterruptThread(Engine& engine, uint64_t python_thread_id);
[[noreturn]] void InterruptHere(Engine& engine);

}  // namespace treadle::engine
