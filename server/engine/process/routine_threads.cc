// It is also the host of routines/host.h.
#include "server/engine/process/routine_threads.h"

#include <unistd.h>

#include <system_error>

#include "absl/strings/str_cat.h"
#include "server/engine/core/scope.h"
#include "server/engine/core/slot_lease.h"
#include "server/engine/routines/host.h"

namespace treadle::engine::process {
namespace {

using concurrent::Clock;

thread_local RoutineThreads::Thread* routine_thread = nullptr;

// The Waiter of any thread, for one wait.
class InterruptibleWait final : public concurrent::ThreadWaiter {
 public:
  void Park(concurrent::Deadline deadline) override {
    // An exception from another thread wakes nobody.
    constexpr auto kLookInterval = std::chrono::milliseconds(50);
    if (routine_ != nullptr) routine_->waiter = this;
    {
      const auto asleep = SpanWriter::ScopedPhase::Sleep();
      const py::gil_scoped_release detached;
      ThreadWaiter::Park(routine_ != nullptr ? deadline
                                             : std::min(deadline, Clock::now() + kLookInterval));
      HaltIfFinalizing();
    }
    if (routine_ != nullptr) routine_->waiter = nullptr;
  }

  bool GivesUp() override {
    return state_->async_exc != nullptr || (routine_ != nullptr && routine_->is_interrupted);
  }

  void ThrowIfItGaveUp() {
    if (!GivesUp()) return;
    const py::object sent = Steal(std::exchange(state_->async_exc, nullptr));
    if (routine_ != nullptr) routine_->is_interrupted = false;
    PyErr_SetNone(sent ? sent.ptr() : InterruptedType().ptr());
    throw py::error_already_set();
  }

 private:
  PyThreadState* const state_ = PyThreadState_Get();
  RoutineThreads::Thread* const routine_ = routine_thread;
};

}  // namespace

RoutineThreads::Thread* RoutineThreads::Thread::Current() { return routine_thread; }

std::shared_ptr<RoutineThreads> RoutineThreads::Current() {
  const py::object scope = CurrentScope();
  if (scope.is_none()) {
    Throw(kTreadle.Get("TreadleError"), "routines belong in a job, and this thread is in none");
  }
  const auto make = [](const Owner& owner) -> std::shared_ptr<RoutineGroup> {
    return std::make_shared<RoutineThreads>(owner);
  };
  return std::static_pointer_cast<RoutineThreads>(scope.cast<Scope&>().Routines(make));
}

void RoutineThreads::Start(std::function<void()> body) {
  if (ended_) Throw(InterruptedType(), "the job has ended");
  const auto refuse = [](std::string_view why) {
    Throw(kTreadle.Get("LimitExceeded"),
          absl::StrCat("too many routines: in a worker process each has a thread, and ", why,
                       "; bound them with ErrGroup(limit=...), or use runtime='threads'"));
  };
  if (size_ >= kMaxThreads) refuse(absl::StrCat("a job may have ", kMaxThreads, " at once"));
  const auto thread = std::make_shared<Thread>();
  // It is let go while the thread is attached.
  const auto held = std::make_shared<std::function<void()>>(std::move(body));
  try {
    StartPythonThread("routine", [self = shared_from_this(), thread, held] {
      routine_thread = thread.get();
      thread->python_id = PyThread_get_thread_ident();
      if (thread->is_interrupted.exchange(false)) PyErr_SetNone(InterruptedType().ptr());
      std::exchange(*held, nullptr)();
      if (in_forked_child) _exit(0);
      thread->python_id = 0;
      self->threads_.erase(thread);
      if (--self->size_ == 0) self->emptied_.TrySend({});
    });
  } catch (const std::system_error&) {
    refuse("the system gives no more");
  }
  threads_.insert(thread);
  ++size_;
}

void RoutineThreads::Interrupt(bool by_force) {
  // A copy, since raising may let other threads run.
  for (const std::shared_ptr<Thread>& thread : std::set(threads_)) {
    if (by_force && thread->waiter == nullptr && thread->python_id != 0) {
      InterruptThread(owner_.engine, thread->python_id);
    } else {
      thread->is_interrupted = true;
      if (thread->waiter != nullptr) thread->waiter->Wake();
    }
  }
}

size_t RoutineThreads::End() {
  ended_ = true;
  const double grace = SlotLease::TermsOf(owner_.engine).stop_grace_seconds;
  const concurrent::Deadline until = Clock::now() + concurrent::Seconds(grace / 2);
  emptied_.TryReceive();
  for (bool by_force = false; size_ > 0 && Clock::now() < until; by_force = true) {
    Interrupt(by_force);
    emptied_.Receive(Clock::now() + kCooperationTime);
  }
  return size_;
}

}  // namespace treadle::engine::process

namespace treadle::engine::routines {

// It finds no deadlocks: it cannot tell what a thread waits for outside these waits.
int Await(std::span<concurrent::Case* const> cases, concurrent::Deadline deadline,
          bool /*job_local*/) {
  process::InterruptibleWait wait;
  const int chosen = Select(cases, deadline, wait);
  if (chosen == concurrent::kNoCase) wait.ThrowIfItGaveUp();
  return chosen;
}

bool JobLocality::Use() { return false; }  // NOLINT(readability-convert-member-functions-to-static)

std::shared_ptr<concurrent::Case> ReadableCase(int /*descriptor*/) { return nullptr; }

py::object ForOtherThread(py::handle object) { return Borrow(object); }

std::shared_ptr<RoutineGroup> CurrentGroup() { return process::RoutineThreads::Current(); }

void Start(RoutineGroup& group, Routine routine) {
  dynamic_cast<process::RoutineThreads&>(group).Start(
      [routine = std::move(routine)]() mutable { routine.Run(); });
}

}  // namespace treadle::engine::routines
