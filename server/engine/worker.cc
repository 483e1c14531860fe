#include "server/engine/worker.h"

#include <pthread.h>
#include <unistd.h>

#include <ctime>

#include "absl/cleanup/cleanup.h"
#include "server/engine/failures.h"

namespace treadle::engine {
namespace {

using concurrent::Clock;
using concurrent::Deadline;

constexpr int64_t kTurnNs = 10'000'000;

thread_local Worker* current = nullptr;
// In the child of a job's fork(), which must not return into the engine.
bool forked = false;

int64_t CoarseNowNs() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

py::object InterruptedType() { return Package().attr("Interrupted"); }

}  // namespace

Worker* Worker::Current() { return current; }

void Worker::Run() {
  current = this;
  [[maybe_unused]] static const int kOnce = pthread_atfork(nullptr, nullptr, [] { forked = true; });
  thread_id_ = PyThread_get_thread_ident();
  Trail trail(host_.page, slot_);
  for (std::optional<Task> task;; task = host_.tasks.EndTurn()) {
    if (!task) task = AwaitTask(trail);
    const std::shared_ptr<Job> job = task->job;
    trail.Begin(job->id(), job->phase());
    const bool began = job->BeginTurn();
    slot_.job = began ? job->id() : 0;
    const Turn turn = began ? RunTurn(*task) : Turn::Done();
    task->opens_job = false;
    if (turn.done) {
      task.reset();
    } else if (turn.resume_at == Deadline::min()) {
      host_.tasks.Send(*std::move(task));
    } else {
      host_.sleepers.Send({.resume_at = turn.resume_at, .task = *std::move(task)});
    }
    slot_.job = 0;
    // Its row of the timeline must be free by the time that another engine can get its slot.
    if (host_.tasks.Shared()) trail.Rest();
    job->EndTurn(began, turn.done);
  }
}

Task Worker::AwaitTask(Trail& trail) {
  trail.Rest();
  // The task begins before the worker is attached again, since that may mean waiting for the GIL.
  const py::gil_scoped_release detached;
  concurrent::ThreadWaiter waiter;
  const concurrent::Waiter::Scope scope(waiter);
  Task task = host_.tasks.Receive();
  trail.Begin(task.job->id(), task.job->phase());
  return task;
}

Turn Worker::RunTurn(Task& task) {
  turn_ends_ns_ = CoarseNowNs() + kTurnNs;
  try {
    if (!task.scope) {
      task.scope = py::cast(std::make_unique<Scope>(task.job, task.job->run().attempt()));
      task.context = CallPython("context_for", task.scope);
    }
    scope_ = task.scope.cast<Scope*>();
    if (PyContext_Enter(task.context.ptr()) != 0) throw py::error_already_set();
    const absl::Cleanup leave = [&] {
      if (PyContext_Exit(task.context.ptr()) != 0) PyErr_Clear();
    };
    return task.step(*this);
  } catch (const std::exception&) {
    if (!task.job->context().Done()) task.job->Fail(Describe(*task.job, CurrentException()));
    return Turn::Done();
  }
}

bool Worker::ShouldYield() {
  const int64_t now = CoarseNowNs();
  if (now < turn_ends_ns_) return false;
  ticks_ += 1 + ((now - turn_ends_ns_) / kTurnNs);
  turn_ends_ns_ = now + kTurnNs;
  const py::gil_scoped_release safepoint;
  return host_.tasks.Contended();
}

Worker::UserCode::UserCode(Worker& worker) : worker_(worker) { worker.Arm(concurrent::kNever); }

Worker::UserCode::UserCode(Worker& worker, uint64_t item, uint32_t earlier_tries)
    : worker_(worker) {
  Scope& scope = *worker.scope_;
  const internal::Run& run = scope.job->run();
  worker.slot_.item_plus_one.store(item + 1, std::memory_order_relaxed);
  scope.attempt.store(run.attempt() + earlier_tries, std::memory_order_relaxed);
  if (!run.spec().has_call()) {
    scope.index.store(static_cast<int64_t>(item), std::memory_order_relaxed);
  }
  const double timeout = run.spec().options().item_timeout_seconds();
  worker.Arm(timeout > 0 ? Clock::now() + concurrent::Seconds(timeout) : concurrent::kNever);
}

Worker::UserCode::~UserCode() {
  if (forked) _exit(std::uncaught_exceptions() > 0 ? 1 : 0);
  if (worker_.deadline_ != concurrent::kNever) worker_.slot_.deadline = 0;
  {
    const std::scoped_lock lock(worker_.mutex_);
    worker_.armed_.store(nullptr, std::memory_order_relaxed);
  }
  if (worker_.interrupted_) PyThreadState_SetAsyncExc(worker_.thread_id_, nullptr);
  worker_.slot_.item_plus_one.store(0, std::memory_order_relaxed);
  worker_.scope_->index.store(-1, std::memory_order_relaxed);
}

void Worker::Arm(Deadline deadline) {
  deadline_ = deadline;
  interrupted_ = false;
  if (deadline != concurrent::kNever) slot_.deadline = deadline.time_since_epoch().count();
  armed_.store(scope_->job.get(), std::memory_order_release);
}

bool Worker::Sleep(double seconds) {
  const Job* job = armed_;
  if (job == nullptr) return false;
  const auto asleep = Trail::Aside::Sleep();
  const Deadline until = Clock::now() + concurrent::Seconds(seconds);
  if (!job->context().Wait(std::min(until, deadline_)) && until <= deadline_) return true;
  // Clean-up code that sleeps after the one interrupt gets its sleep.
  if (const std::scoped_lock lock(mutex_); !std::exchange(interrupted_, true)) {
    PyErr_SetNone(InterruptedType().ptr());
    throw py::error_already_set();
  }
  return false;
}

void Worker::Enforce(Deadline now, const std::function<bool(const Job*)>& doomed) {
  if (armed_ == nullptr) return;
  const std::scoped_lock lock(mutex_);
  Job* job = armed_;
  if (job == nullptr || !(now >= deadline_ || doomed(job))) return;
  if (!std::exchange(interrupted_, true)) {
    PyThreadState_SetAsyncExc(thread_id_, InterruptedType().ptr());
  }
  // The item may be waiting for them, where no exception reaches it.
  if (now >= deadline_) job->EndProcessesOf(slot_.item_plus_one - 1);
}

}  // namespace treadle::engine
