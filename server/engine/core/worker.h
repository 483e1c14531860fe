// A thread that takes tasks from the dispatcher and gives each a turn.
#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "server/engine/core/engine.h"
#include "server/engine/core/job.h"
#include "server/engine/core/python.h"
#include "server/engine/core/scope.h"
#include "server/wire/page.h"

namespace treadle::engine {

class WorkerPool;

// A call is its job's item 0.
struct ItemTry {
  uint64_t item = 0;
  uint32_t earlier_tries = 0;
};

// But for InterruptIfDue(), only the worker's own thread may call its methods.
class Worker {
 public:
  // For Invoke(). While it lives, the watchdog may raise Interrupted in this thread: once, if the
  // job is cancelled or the item runs out of time. An interrupt never outlasts it.
  class UserCode {
   public:
    UserCode(Worker& worker, std::optional<ItemTry> item);
    ~UserCode();
    UserCode(const UserCode&) = delete;
    UserCode& operator=(const UserCode&) = delete;

   private:
    Worker& worker_;
  };

  // While it lives, code on this worker has this scope, and this contextvars.Context.
  class Inside {
   public:
    Inside(Worker& worker, Scope& scope, py::handle context);
    ~Inside();
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;

   private:
    Worker& worker_;
    Scope* const outer_;
    const InContext context_;
  };

  // A store that has room answers within this time, which is not worth another thread.
  static constexpr auto kShortWait = std::chrono::milliseconds(50);

  // A replacement leaves the pool once it is idle and not needed.
  Worker(Engine& engine, WorkerPool& pool, size_t slot_number, bool is_replacement)
      : engine_(engine), pool_(pool), slot_number_(slot_number), is_replacement_(is_replacement) {}

  // The thread's body. It must be attached, with a DetachingWaiter. A replacement's returns, and
  // any other when the engine is to exit.
  void Run();
  // Null on other threads.
  static Worker* Current();

  // The running code goes on to the first try of another item. Neither may have a timeout.
  void MoveToItem(uint64_t item) {
    slot_->item_plus_one.store(item + 1, std::memory_order_relaxed);
    if (!scope_->has_items) return;
    scope_->index.store(static_cast<int64_t>(item), std::memory_order_relaxed);
  }

  // Whether the task should end its turn, because its time is up and others are waiting. It also
  // lets a pending garbage collection through, so call it often: it costs a few nanoseconds.
  bool ShouldYield() { return IsTickDue() && Tick(); }
  // Whether ShouldYield() has more to do than to say no.
  bool IsTickDue() const { return no_slot_ != nullptr || CoarseNowNs() >= turn_ends_ns_; }
  // How many times a turn's length has passed in ShouldYield(): a cheap, coarse clock.
  uint64_t ticks() const { return ticks_; }

  // Whether the last Invoke() was interrupted.
  bool interrupted() const { return interrupted_; }
  // time.sleep(), but prompt to be interrupted. Returns false, at once, outside Invoke().
  bool Sleep(double seconds);
  // While these add up to more than zero, the watchdog's interrupt waits.
  void DeferInterrupts(int change);
  // Gives the item that is running more time.
  void ExtendDeadline(double seconds);

  // Calls `wait`, detached. Meanwhile its slot goes to other work, such as the job that it is
  // waiting for. Returns false, at once, outside Invoke().
  bool WaitWithoutSlot(absl::FunctionRef<void()> wait);
  // Waits without its slot until `socket` can be read, the code is interrupted, or `seconds` pass.
  bool AwaitSocket(int socket, double seconds);

  // The same for a wait on the store, also outside Invoke(). The job still counts as one of those
  // that the daemon has sent ahead, so no other comes in its place.
  void WaitForStore(absl::FunctionRef<void()> wait);

  // Lets routines share its slot until the turn is over.
  void Lend();
  // No other worker of the engine has had it.
  uint64_t number() const { return number_; }
  Engine& engine() const { return engine_; }
  // That of the code which it is running, if any.
  Scope* scope() const { return scope_; }
  uint64_t item_plus_one() const { return slot_ != nullptr ? slot_->item_plus_one.load() : 0; }

  // For the watchdog.
  void InterruptIfDue(concurrent::Deadline now);

 private:
  static int64_t CoarseNowNs() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
  }
  // Returns whether the turn should end.
  bool Tick();
  std::optional<Task> AwaitTask();
  // Afterwards it waits for a slot until `slot_timeout` has passed, or else ends its turn without
  // one.
  void GiveUpSlotDuring(const Scope& scope, absl::FunctionRef<void()> wait,
                        std::optional<concurrent::Clock::duration> slot_timeout);
  void TakeSlot();
  void ReleaseSlot();
  void SetLending(bool lending);
  Dispatcher::Holder holder() const {
    return lending_ ? Dispatcher::Holder::kLender : Dispatcher::Holder::kWorker;
  }
  Turn RunTurn(Task& task);

  static inline std::atomic<uint64_t> next_number_ = 0;

  const uint64_t number_ = next_number_++;
  Engine& engine_;
  WorkerPool& pool_;
  size_t slot_number_;  // The one that it has, or had last.
  const bool is_replacement_;
  std::optional<SpanWriter> spans_;
  wire::Page::Slot* slot_ = nullptr;
  // What a turn writes to, when it has no slot and must not wait for one.
  std::unique_ptr<wire::Page::Slot> no_slot_;
  uint64_t thread_id_ = 0;  // As Python knows it.
  Scope* scope_ = nullptr;
  int64_t turn_ends_ns_ = 0;
  uint64_t ticks_ = 0;
  bool lending_ = false;

  // The worker sets these and then `armed_`; it takes the mutex to disarm. So the watchdog, holding
  // the mutex and seeing `armed_`, knows whose code it interrupts.
  PythonMutex mutex_;
  std::atomic<Scope*> armed_ = nullptr;
  concurrent::Deadline deadline_ = concurrent::kNever;
  uint64_t item_ = 0;
  std::atomic<bool> interrupted_ = false;
  int deferrals_ ABSL_GUARDED_BY(mutex_) = 0;
};

// In a worker process, the environment, the working directory and the like are those of the job
// that has the slot. This makes them those of the current context.
void EnterProcessState(const Engine& engine);

}  // namespace treadle::engine
