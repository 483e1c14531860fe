#include "server/engine/process/coroutine_threads.h"

#include <poll.h>

#include "server/engine/core/slot_lease.h"
#include "server/engine/core/worker.h"
#include "server/engine/process/routine_threads.h"
#include "server/engine/routines/module.h"
#include "server/engine/routines/primitives.h"

namespace treadle::engine::process {
namespace {

// Python gives a value and an exception, so that no frame of the engine's is in the traceback.
py::object RunLoop(py::handle coroutine, const concurrent::Context& context) {
  // Not a PythonModule: importing asyncio would double an engine's start.
  const py::tuple outcome =
      py::module_::import("treadle_engine.process.coroutines")
          .attr("run_coroutine")(coroutine, routines::WrapRootContext(context));
  if (!outcome[1].is_none()) Raise(outcome[1]);
  return outcome[0];
}

class CoroutineThread {
 public:
  static inline thread_local CoroutineThread* current = nullptr;

  CoroutineThread(PendingCoroutine& pending, const RoutineGroup::Owner& owner)
      : pending_(pending), owner_(owner) {}

  void Run() {
    const py::object variables = pending_.variables();
    py::object value;
    if (PyErr_Occurred() == nullptr) {
      current = this;
      value = Steal(Guarded([&] {
        const InContext inside(variables);
        const concurrent::Context context = pending_.Begin();
        if (context.deadline() != concurrent::kNever) {
          deadline_ns_ = context.deadline().time_since_epoch().count();
        }
        TakeSlot();
        return RunLoop(pending_.coroutine(), context);
      }));
      current = nullptr;
      if (in_forked_child) _exit(value ? 0 : 1);
      if (lease_.held()) ReleaseSlot();
    }
    pending_.Finish(std::move(value), Steal(PyErr_GetRaisedException()));
  }

  void WaitWithoutSlot(absl::FunctionRef<void()> wait) {
    // The loop cancels its coroutine by itself, so an interrupt need not reach it here.
    concurrent::ThreadWaiter unused;
    RoutineThreads::Thread::Current()->waiter = &unused;
    ReleaseSlot();
    pending_.NoteWaiting();
    if (const Detached detached; true) wait();
    TakeSlot();
    RoutineThreads::Thread::Current()->waiter = nullptr;
  }

  bool ShouldYield() const { return owner_.engine.dispatcher.IsLeaseContended(owner_.priority); }

 private:
  void TakeSlot() {
    lease_.Acquire();
    lease_.BeginWork(owner_.job, owner_.priority, pending_.item() + 1, deadline_ns_);
    EnterProcessState(owner_.engine);
  }

  void ReleaseSlot() {
    lease_.EndWork();
    lease_.Release();
  }

  PendingCoroutine& pending_;
  const RoutineGroup::Owner owner_;
  // With one slot, only one lease is held at a time. So all can use the same row of the page.
  SlotLease lease_{owner_.engine, 0};
  int64_t deadline_ns_ = 0;
};

class OnThreads final : public CoroutineRunner {
  void Start(std::unique_ptr<PendingCoroutine> coroutine) override {
    const std::shared_ptr<PendingCoroutine> pending = std::move(coroutine);
    try {
      const std::shared_ptr<RoutineThreads> threads = RoutineThreads::Current();
      threads->Start(
          [pending, owner = threads->owner()] { CoroutineThread(*pending, owner).Run(); });
    } catch (const std::exception&) {
      pending->Finish({}, CurrentException());
    }
  }

  py::object Await(const py::object& coroutine) override {
    Scope& scope = *Scope::OfWorker();
    scope.NoteUse();
    return RunLoop(coroutine, scope.context);
  }
};

void AwaitEvents(int descriptor, py::handle timeout, py::handle context) {
  constexpr int64_t kLookIntervalMs = 20;
  const concurrent::Deadline until = DeadlineIn(timeout);
  const auto* watched = Boxed<routines::Context>::If(context);
  const Worker* worker = Worker::Current();
  const bool was_interrupted = worker != nullptr && worker->interrupted();
  const auto wait = [&] {
    pollfd events{.fd = descriptor, .events = POLLIN};
    for (auto now = concurrent::Clock::now(); now < until; now = concurrent::Clock::now()) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - now).count();
      if (poll(&events, 1, static_cast<int>(std::min(left, kLookIntervalMs))) > 0 ||
          (watched != nullptr && watched->context.Done()) ||
          (worker != nullptr && worker->interrupted() != was_interrupted)) {
        return;
      }
    }
  };
  const bool is_a_poll = until == concurrent::Deadline::min();
  if (CoroutineThread* thread = CoroutineThread::current) {
    if (!is_a_poll || thread->ShouldYield()) thread->WaitWithoutSlot(wait);
  } else if (!is_a_poll) {
    WaitOnWorker(wait, /*give_up=*/true);
  }
}

}  // namespace

CoroutineRunner& ThreadCoroutineRunner() {
  static OnThreads runner;
  return runner;
}

void DefineCoroutineWait(py::module_& module) { module.def("await_events", &AwaitEvents); }

}  // namespace treadle::engine::process
