#include "server/engine/fibers/await.h"

#include "server/engine/core/scope.h"
#include "server/engine/core/slot_lease.h"
#include "server/engine/fibers/carrier.h"
#include "server/engine/fibers/fiber_group.h"
#include "server/engine/fibers/spin.h"
#include "server/engine/routines/binding.h"

namespace treadle::engine::fibers {
namespace {

using concurrent::Clock;
using concurrent::Deadline;

// After this long, a worker that waits for its routines leaves its slot to other jobs too.
constexpr auto kWaitWithSlot = std::chrono::milliseconds(5);
// How often it looks for an interrupt, which wakes nobody, and for a deadlock.
constexpr auto kLookInterval = std::chrono::milliseconds(50);

std::shared_ptr<FiberGroup> FiberGroupOf(Scope& scope) {
  const auto make = [](const RoutineGroup::Owner& owner) -> std::shared_ptr<RoutineGroup> {
    return std::make_shared<FiberGroup>(owner);
  };
  return std::static_pointer_cast<FiberGroup>(scope.Routines(make));
}

// The Waiter of code that is not in a fiber, for one wait.
class ThreadWait final : public concurrent::ThreadWaiter {
 public:
  explicit ThreadWait(bool job_local) : job_local_(job_local) {}

  void Park(Deadline deadline) override {
    engine::Scope* scope = engine::Scope::OfWorker();
    const bool has_routines = scope != nullptr && scope->resources().HasRoutines();
    if (has_routines) LendWorkerSlot();
    if (const py::gil_scoped_release detached; true) {
      if (SpinUntil([this] { return woken_.load(); },
                    [&](Deadline now) { return now >= deadline; })) {
        woken_ = false;
        return;
      }
      if (scope == nullptr || has_routines) {
        Sleep(scope == nullptr ? deadline : std::min(deadline, Clock::now() + kWaitWithSlot));
      }
    }
    if (scope != nullptr && !IsOver(deadline)) WaitLong(*scope, deadline, has_routines);
    woken_ = false;
  }

  void Wake() override {
    woken_ = true;
    ThreadWaiter::Wake();
  }

  bool GivesUp() override { return deadlocked_ || HasAsyncException(thread_); }

  void ThrowIfItGaveUp() {
    if (HasAsyncException(thread_)) {
      RaiseAsyncException();
      throw py::error_already_set();
    }
    if (deadlocked_) Raise(kReports.Call("deadlock", CurrentFiberGroup()->CollectStacks()));
  }

 private:
  bool IsOver(Deadline deadline) { return woken_ || GivesUp() || Clock::now() >= deadline; }

  void Sleep(Deadline deadline) {
    while (!woken_ && Clock::now() < deadline) ThreadWaiter::Park(deadline);
  }

  void WaitLong(engine::Scope& scope, Deadline deadline, bool without_slot) {
    const std::shared_ptr<FiberGroup> fiber_group = FiberGroupOf(scope);
    std::optional<FiberGroup::Stuck> stuck;
    if (job_local_ && deadline == concurrent::kNever) stuck.emplace(*fiber_group, woken_);
    const auto wait = [&] {
      for (std::optional<uint64_t> before; !IsOver(deadline);) {
        Sleep(std::min(deadline, Clock::now() + kLookInterval));
        if (!stuck) continue;
        const std::optional<uint64_t> now = fiber_group->StuckFingerprint(scope.Tasks());
        if (!now || std::exchange(before, now) != now || scope.context.Done()) continue;
        const py::gil_scoped_acquire attached;
        deadlocked_ =
            !scope.resources().HasThreads() && fiber_group->StuckFingerprint(scope.Tasks()) == now;
      }
    };
    WaitOnWorker(wait, without_slot);
  }

  const bool job_local_;
  const PyThreadState* const thread_ = PyThreadState_Get();
  std::atomic<bool> woken_ = false;
  bool deadlocked_ = false;
};

// Apart, so that it takes no room on a fiber's stack.
[[gnu::noinline]] int AwaitOnThread(std::span<concurrent::Case* const> cases, Deadline deadline,
                                    bool job_local) {
  ThreadWait wait(job_local);
  const int chosen = Select(cases, deadline, wait);
  if (chosen == concurrent::kNoCase) wait.ThrowIfItGaveUp();
  return chosen;
}

class RoutineFiber final : public Fiber {
 public:
  explicit RoutineFiber(routines::Routine routine)
      : Fiber(Stack::kSmall), routine_(std::move(routine)) {}

 private:
  void Run() noexcept override { routine_.Run(); }

  routines::Routine routine_;
};

}  // namespace

std::shared_ptr<FiberGroup> CurrentFiberGroup() {
  if (const Fiber* fiber = Fiber::Current()) return fiber->fiber_group().shared_from_this();
  Scope* scope = Scope::OfWorker();
  if (scope != nullptr) {
    LendWorkerSlot();
  } else {
    const py::object object = CurrentScope();
    if (object.is_none())
      Throw(kTreadle.Get("TreadleError"), "routines belong in a job, and this thread is in none");
    scope = &object.cast<Scope&>();
  }
  return FiberGroupOf(*scope);
}

}  // namespace treadle::engine::fibers

namespace treadle::engine::routines {

using fibers::Fiber;

int Await(std::span<concurrent::Case* const> cases, concurrent::Deadline deadline, bool job_local) {
  Fiber* fiber = Fiber::Current();
  if (fiber == nullptr) return fibers::AwaitOnThread(cases, deadline, job_local);
  fiber->SetWaitIsJobLocal(job_local);
  const int chosen = Select(cases, deadline, *fiber);
  if (chosen != concurrent::kNoCase || deadline == concurrent::Deadline::min() || !fiber->GivesUp())
    return chosen;
  fiber->AcknowledgeInterrupt();
  PyErr_SetNone(InterruptedType().ptr());
  throw py::error_already_set();
}

std::shared_ptr<concurrent::Case> ReadableCase(int descriptor) {
  const Fiber* fiber = Fiber::Current();
  if (fiber == nullptr) return nullptr;
  return std::make_shared<fibers::Poller::Readiness>(fiber->carrier().poller(), descriptor, false);
}

py::object ForOtherThread(py::handle object) {
  return Own(fibers::NewSharedReference(object.ptr()));
}

std::shared_ptr<RoutineGroup> CurrentGroup() { return fibers::CurrentFiberGroup(); }

void Start(RoutineGroup& group, Routine routine) {
  std::unique_ptr<Fiber> fiber = std::make_unique<fibers::RoutineFiber>(std::move(routine));
  dynamic_cast<fibers::FiberGroup&>(group).Start(fiber);
}

bool JobLocality::Use() {
  const void* const everyone = this;
  const void* user = everyone;
  if (const Fiber* fiber = Fiber::Current()) {
    user = fiber->fiber_group().owner().resources;
  } else if (Scope* scope = Scope::OfWorker()) {
    user = &scope->resources();
  }
  const void* before = user_.load(std::memory_order_relaxed);
  if (before == everyone) return false;
  if (before == user || (before == nullptr && user_.compare_exchange_strong(before, user)) ||
      before == user) {
    return user != everyone;
  }
  user_ = everyone;
  return false;
}

}  // namespace treadle::engine::routines
