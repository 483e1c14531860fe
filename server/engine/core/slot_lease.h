// How threads that are not workers, such as those that carry routines, share the engine's slots.
#pragma once

#include <atomic>
#include <optional>

#include "absl/functional/function_ref.h"
#include "server/engine/core/span_writer.h"
#include "server/engine/core/stop.h"

namespace treadle::engine {

// One thread's claim on a slot, and its row of the page.
class SlotLease {
 public:
  struct Terms {
    size_t slots = 0;   // So many leases may hold one at once.
    size_t leases = 0;  // So many may exist.
    double stop_grace_seconds = 0;
  };
  static Terms TermsOf(Engine& engine);
  // Between a call with true and one with false, a lease may hold a slot beyond those granted.
  static void SetExtraSlot(Engine& engine, bool extra);

  SlotLease(Engine& engine, size_t number);

  // For its own thread.

  bool held() const { return state_ == State::kHeld; }
  // Waits for a slot, detached and ahead of all tasks.
  void Acquire();
  void Release();
  // Call it detached. It keeps the slot from tasks of a lower priority than the last job's.
  void ReleaseIfContended();
  // Around each piece of work, so that the daemon knows whom to blame. See wire::Page::Slot.
  void BeginWork(uint64_t job, int priority, uint64_t item_plus_one, int64_t deadline_ns) {
    if (job != job_) SwitchToJob(job, priority);
    slot_.item_plus_one.store(item_plus_one, std::memory_order_relaxed);
    slot_.deadline.store(deadline_ns, std::memory_order_release);
  }
  void EndWork() {
    slot_.deadline.store(0, std::memory_order_release);
    slot_.item_plus_one.store(0, std::memory_order_release);
  }
  void InterruptWork() { InterruptThread(engine_, PyThread_get_thread_ident()); }

  // For any thread.

  bool idle() const { return state_ == State::kIdle; }
  // Takes the slot from a thread that is blocked in its work, which must then Acquire() another.
  void Revoke();
  bool revoked() const { return state_ == State::kRevoked; }
  int64_t kernel_thread_id() const { return slot_.thread; }
  // A garbage collection holds up every thread.
  bool IsCollecting() const;

 private:
  enum class State : uint8_t { kIdle, kHeld, kRevoked };

  void SwitchToJob(uint64_t job, int priority);

  Engine& engine_;
  wire::Page::Slot& slot_;
  std::optional<SpanWriter> spans_;
  uint64_t job_ = 0;
  int priority_ = 0;
  std::atomic<State> state_ = State::kIdle;
};

// The other side: a worker whose code has started routines.

// Lets a lease share this thread's slot until its turn is over. Only a worker has one to lend.
void LendWorkerSlot();
// Calls `wait`, detached. It is for a worker, whose slot goes to other work if it is to `give_up`.
void WaitOnWorker(absl::FunctionRef<void()> wait, bool give_up);
// As in wire::Page::Slot. Zero unless this thread is a worker.
uint64_t WorkerItemPlusOne();

}  // namespace treadle::engine
