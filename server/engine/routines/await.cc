#include "server/engine/routines/await.h"

#include "server/engine/routines/binding.h"
#include "server/engine/routines/family.h"
#include "server/engine/routines/spin.h"
#include "server/engine/worker.h"

namespace treadle::engine::routines {
namespace {

using concurrent::Clock;
using concurrent::Deadline;

// After this long, a worker that waits for its routines leaves its slot to other jobs too.
constexpr auto kSeatedPatience = std::chrono::milliseconds(5);
// How often it looks for an interrupt, which wakes nobody, and for a deadlock.
constexpr auto kLookInterval = std::chrono::milliseconds(50);

// The Waiter of code that is not in a fiber, for one wait.
class ThreadWait final : public concurrent::ThreadWaiter {
 public:
  explicit ThreadWait(bool on_kin) : on_kin_(on_kin) {}

  void Park(Deadline deadline) override {
    Worker* worker = Worker::Current();
    engine::Scope* scope = worker != nullptr ? worker->scope() : nullptr;
    const bool has_routines = scope != nullptr && scope->belongings().HasRoutines();
    if (has_routines) worker->Lend();
    if (const py::gil_scoped_release detached; true) {
      if (SpinUntil([this] { return woken_.load(); },
                    [&](Deadline now) { return now >= deadline; })) {
        woken_ = false;
        return;
      }
      if (scope == nullptr || has_routines) {
        Sleep(scope == nullptr ? deadline : std::min(deadline, Clock::now() + kSeatedPatience));
      }
    }
    if (scope != nullptr && !IsOver(deadline)) WaitLong(*worker, *scope, deadline, has_routines);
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
    if (deadlocked_) Raise(CallPython("deadlock", CurrentFamily()->CallRoll()));
  }

 private:
  bool IsOver(Deadline deadline) { return woken_ || GivesUp() || Clock::now() >= deadline; }

  void Sleep(Deadline deadline) {
    while (!woken_ && Clock::now() < deadline) ThreadWaiter::Park(deadline);
  }

  void WaitLong(Worker& worker, engine::Scope& scope, Deadline deadline, bool aside) {
    scope.NoteUse();
    const std::shared_ptr<Family> family = scope.belongings().FamilyFor(*scope.job);
    std::optional<Family::Stuck> stuck;
    if (on_kin_ && deadline == concurrent::kNever) stuck.emplace(*family, woken_);
    const auto wait = [&] {
      for (std::optional<uint64_t> before; !IsOver(deadline);) {
        Sleep(std::min(deadline, Clock::now() + kLookInterval));
        if (!stuck) continue;
        const std::optional<uint64_t> now = family->Census(scope.Tasks());
        if (!now || std::exchange(before, now) != now || scope.context.Done()) continue;
        const py::gil_scoped_acquire attached;
        deadlocked_ = !scope.belongings().HasThreads() && family->Census(scope.Tasks()) == now;
      }
    };
    if (aside && worker.StepAside(wait)) return;
    const auto asleep = Trail::Aside::Sleep();
    const py::gil_scoped_release detached;
    wait();
  }

  const bool on_kin_;
  const PyThreadState* const thread_ = PyThreadState_Get();
  std::atomic<bool> woken_ = false;
  bool deadlocked_ = false;
};

// Apart, so that it takes no room on a fiber's stack.
[[gnu::noinline]] int AwaitOnThread(std::span<concurrent::Case* const> cases, Deadline deadline,
                                    bool on_kin) {
  ThreadWait wait(on_kin);
  const int chosen = Select(cases, deadline, wait);
  if (chosen == concurrent::kNoCase) wait.ThrowIfItGaveUp();
  return chosen;
}

}  // namespace

int Await(std::span<concurrent::Case* const> cases, Deadline deadline, bool on_kin) {
  Fiber* fiber = Fiber::Current();
  if (fiber == nullptr) return AwaitOnThread(cases, deadline, on_kin);
  fiber->SetWaitsOnKin(on_kin);
  const int chosen = Select(cases, deadline, *fiber);
  if (chosen != concurrent::kNoCase || deadline == Deadline::min() || !fiber->GivesUp())
    return chosen;
  fiber->Heed();
  SetError("Interrupted");
  throw py::error_already_set();
}

std::shared_ptr<Family> CurrentFamily() {
  if (const Fiber* fiber = Fiber::Current()) return fiber->family().shared_from_this();
  Worker* worker = Worker::Current();
  Scope* scope = worker != nullptr ? worker->scope() : nullptr;
  if (scope != nullptr) {
    worker->Lend();
  } else {
    const py::object object = CallPython("current_scope");
    if (object.is_none())
      Throw("TreadleError", "routines belong in a job, and this thread is in none");
    scope = &object.cast<Scope&>();
  }
  scope->NoteUse();
  return scope->belongings().FamilyFor(*scope->job);
}

bool Privacy::Use() {
  const void* const everyone = this;
  const void* user = everyone;
  if (const Fiber* fiber = Fiber::Current()) {
    user = fiber->family().owner();
  } else if (const Worker* worker = Worker::Current();
             worker != nullptr && worker->scope() != nullptr) {
    user = &worker->scope()->belongings();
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
