#include "server/engine/core/worker.h"

#include <poll.h>
#include <unistd.h>

#include <csignal>

#include "server/engine/core/failures.h"
#include "server/engine/core/stop.h"
#include "server/engine/core/worker_pool.h"

namespace treadle::engine {
namespace {

using concurrent::Clock;
using concurrent::Deadline;

constexpr int64_t kTurnNs = 10'000'000;
constexpr auto kReplacementIdleTime = std::chrono::seconds(1);
constexpr auto kSlotTimeoutInUserCode = std::chrono::seconds(5);

const PythonModule kWorkerState("treadle._worker_state");

thread_local Worker* current = nullptr;

}  // namespace

void EnterProcessState(const Engine& engine) try {
  if (engine.is_process() && !engine.config.is_pool_worker()) kWorkerState.Call("enter");
} catch (py::error_already_set& error) {
  // An interrupt is for the code that follows.
  if (error.matches(InterruptedType())) {
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), InterruptedType().ptr());
  } else {
    error.discard_as_unraisable("switching to a job's environment");
  }
}

Worker* Worker::Current() { return current; }

void Worker::Run() {
  current = this;
  thread_id_ = PyThread_get_thread_ident();
  spans_.emplace(engine_.page.header());
  std::optional<Task> task;
  while (task || (task = AwaitTask())) {
    const std::shared_ptr<Job> job = task->job;
    spans_->Begin(job->id(), job->phase());
    const bool began = job->BeginTurn();
    slot_->job = began ? job->id() : 0;
    const Turn turn = began ? RunTurn(*task) : Turn::Done();
    task->opens_job = false;
    if (turn.done) {
      task.reset();
    } else if (turn.resume_at == Deadline::min()) {
      engine_.dispatcher.Send(*std::move(task));
    } else {
      engine_.sleepers.Send({.resume_at = turn.resume_at, .task = *std::move(task)});
    }
    slot_->job = 0;
    // Its row of the timeline must be free by the time that another engine can get its slot.
    if (engine_.dispatcher.Shared()) spans_->End();
    job->EndTurn(began, turn.done);
    SetLending(false);
    // Code may count on the main thread, as a signal's handler or a connection to SQLite does.
    const bool goes_on = no_slot_ == nullptr && !(is_replacement_ && engine_.is_process());
    task = goes_on ? engine_.dispatcher.Continue() : std::nullopt;
    if (!task) ReleaseSlot();
  }
  spans_.reset();
  current = nullptr;
}

std::optional<Task> Worker::AwaitTask() {
  // The task begins before the worker is attached again, since that may mean waiting for the GIL.
  const Detached detached;
  engine_.link.Flush();
  do {
    if (auto task = engine_.dispatcher.Receive(is_replacement_ ? Clock::now() + kReplacementIdleTime
                                                               : concurrent::kNever)) {
      if (is_replacement_ && engine_.is_process() && (!task->job || pool_.TryLeave(this))) {
        engine_.dispatcher.HandOn(*std::move(task));
        break;
      }
      if (!task->job) break;
      TakeSlot();
      spans_->Begin(task->job->id(), task->job->phase());
      return task;
    }
  } while (!pool_.TryLeave(this));
  return std::nullopt;
}

void Worker::TakeSlot() {
  slot_number_ = engine_.dispatcher.PickSlot(slot_number_);
  slot_ = &engine_.page.slots()[slot_number_];
  spans_->SetSlot(*slot_);
}

void Worker::ReleaseSlot() {
  spans_->End();
  slot_ = nullptr;
  if (std::exchange(no_slot_, nullptr) == nullptr)
    engine_.dispatcher.Release(slot_number_, holder());
}

void Worker::Lend() { SetLending(true); }

void Worker::SetLending(bool lending) {
  if (std::exchange(lending_, lending) != lending && no_slot_ == nullptr) {
    engine_.dispatcher.SetLending(lending);
  }
}

bool Worker::AwaitSocket(int socket, double seconds) {
  return WaitWithoutSlot([&] {
    // An interrupt reaches no system call, so this looks for one now and then.
    const Deadline until = Clock::now() + concurrent::Seconds(seconds);
    const bool was_interrupted = interrupted_;
    pollfd watched{.fd = socket, .events = POLLIN};
    while (interrupted_ == was_interrupted && Clock::now() < until) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now()).count();
      if (poll(&watched, 1, static_cast<int>(std::clamp<int64_t>(left, 0, 100))) > 0) break;
    }
  });
}

bool Worker::WaitWithoutSlot(absl::FunctionRef<void()> wait) {
  const Scope* armed = armed_;
  if (armed == nullptr) return false;
  armed->job->NoteAwaiting();
  GiveUpSlotDuring(*armed, wait, /*slot_timeout=*/std::nullopt);
  EnterProcessState(engine_);
  return true;
}

void Worker::WaitForStore(absl::FunctionRef<void()> wait) {
  if (scope_ == nullptr) return wait();
  if (armed_ != nullptr) {
    // The code has not asked to wait, so it may hold a lock for which all slots are now waiting.
    GiveUpSlotDuring(*scope_, wait, kSlotTimeoutInUserCode);
  } else {
    // All that is left of a call is to store its outcome.
    GiveUpSlotDuring(*scope_, wait,
                     scope_->has_items ? std::nullopt : std::optional(Clock::duration::zero()));
  }
  if (no_slot_ == nullptr) EnterProcessState(engine_);
}

void Worker::GiveUpSlotDuring(const Scope& scope, absl::FunctionRef<void()> wait,
                              std::optional<Clock::duration> slot_timeout) {
  Job* job = scope.job.get();
  const Detached detached;
  const v1::Phase phase = spans_->phase();
  const uint64_t item = slot_->item_plus_one.exchange(0);
  const int64_t deadline = slot_->deadline.exchange(0);
  slot_->job = 0;
  pool_.NoteBlocked();
  ReleaseSlot();

  wait();

  Deadline give_up = armed_ != nullptr ? deadline_ : concurrent::kNever;
  if (slot_timeout) give_up = std::min(give_up, Clock::now() + *slot_timeout);
  job->CountTurnsAwaitingSlot(+1);
  const bool has_slot = engine_.dispatcher.Reclaim(scope.context.WithDeadline(give_up), holder());
  job->CountTurnsAwaitingSlot(-1);
  if (has_slot) {
    TakeSlot();
  } else {
    no_slot_ = std::make_unique<wire::Page::Slot>();
    spans_->SetSlot(*(slot_ = no_slot_.get()));
  }
  pool_.NoteUnblocked();
  spans_->Begin(job->id(), phase);
  slot_->job = job->id();
  slot_->item_plus_one = item;
  // The wait for a slot is not the item's fault, so it gets its full grace to stop.
  if (deadline != 0)
    slot_->deadline = std::max<int64_t>(deadline, Clock::now().time_since_epoch().count());
}

Turn Worker::RunTurn(Task& task) {
  turn_ends_ns_ = CoarseNowNs() + kTurnNs;
  try {
    if (!task.scope) {
      task.scope = py::cast(task.job->NewScope());
      task.context = ContextFor(task.scope);
    }
    if (task.job->resources().threaded()) Lend();
    const Inside inside(*this, task.scope.cast<Scope&>(), task.context);
    return task.body(*this);
  } catch (const std::exception&) {
    if (!task.job->context().Done()) task.job->Fail(Describe(*task.job, CurrentException()));
    return Turn::Done();
  }
}

bool Worker::Tick() {
  if (no_slot_ != nullptr) return true;
  const int64_t now = CoarseNowNs();
  ticks_ += 1 + ((now - turn_ends_ns_) / kTurnNs);
  turn_ends_ns_ = now + kTurnNs;
  PassSafepoint();
  return engine_.dispatcher.Contended();
}

Worker::Inside::Inside(Worker& worker, Scope& scope, py::handle context)
    : worker_(worker), outer_(worker.scope_), context_(context) {
  worker.scope_ = &scope;
  EnterProcessState(worker.engine_);
}

Worker::Inside::~Inside() { worker_.scope_ = outer_; }

Worker::UserCode::UserCode(Worker& worker, std::optional<ItemTry> item) : worker_(worker) {
  Scope& scope = *worker.scope_;
  worker.deadline_ = concurrent::kNever;
  if (item) {
    const Job& job = *scope.job;
    worker.MoveToItem(worker.item_ = item->item);
    scope.attempt.store(job.attempt().attempt() + item->earlier_tries, std::memory_order_relaxed);
    if (const double timeout = job.options().item_timeout_seconds(); timeout > 0) {
      worker.deadline_ = Clock::now() + concurrent::Seconds(timeout);
      worker.slot_->deadline = worker.deadline_.time_since_epoch().count();
    }
  } else {
    scope.calls.fetch_add(1, std::memory_order_relaxed);
  }
  worker.interrupted_.store(false, std::memory_order_relaxed);
  worker.armed_.store(&scope, std::memory_order_release);
}

Worker::UserCode::~UserCode() {
  if (in_forked_child) _exit(std::uncaught_exceptions() > 0 ? 1 : 0);
  if (worker_.deadline_ != concurrent::kNever) worker_.slot_->deadline = 0;
  {
    const MutexLock lock(worker_.mutex_);
    worker_.armed_.store(nullptr, std::memory_order_relaxed);
  }
  if (worker_.interrupted_) PyThreadState_SetAsyncExc(worker_.thread_id_, nullptr);
  worker_.slot_->item_plus_one.store(0, std::memory_order_relaxed);
  Scope& scope = *worker_.scope_;
  scope.index.store(-1, std::memory_order_relaxed);
  scope.returns.store(scope.returns.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

void Worker::DeferInterrupts(int change) {
  const MutexLock lock(mutex_);
  deferrals_ += change;
}

void Worker::ExtendDeadline(double seconds) {
  const MutexLock lock(mutex_);
  if (armed_ == nullptr || deadline_ == concurrent::kNever) return;
  deadline_ += concurrent::Seconds(seconds);
  slot_->deadline = deadline_.time_since_epoch().count();
}

bool Worker::Sleep(double seconds) {
  const Scope* armed = armed_;
  if (armed == nullptr) return false;
  const auto asleep = SpanWriter::ScopedPhase::Sleep();
  const Deadline until = Clock::now() + concurrent::Seconds(seconds);
  if (!armed->context.Wait(std::min(until, deadline_)) && until <= deadline_) return true;
  // Clean-up code that sleeps after the one interrupt gets its sleep.
  if (const MutexLock lock(mutex_); !interrupted_.exchange(true)) InterruptHere(engine_);
  return false;
}

void Worker::InterruptIfDue(Deadline now) {
  if (armed_ == nullptr) return;
  const MutexLock lock(mutex_);
  Scope* scope = armed_;
  if (scope == nullptr || !scope->IsInterruptDue(now, /*late=*/now >= deadline_)) return;
  if (deferrals_ == 0 && !interrupted_.exchange(true)) {
    InterruptThread(engine_, thread_id_);
    // It ends a wait in the kernel. Its handler is Python, and so meets the exception.
    if (engine_.is_process() && !is_replacement_) pthread_kill(thread_id_, kInterruptSignal);
  }
  scope->OnInterrupt(item_, /*late=*/now >= deadline_);
}

}  // namespace treadle::engine
