// How runners come by their tasks, and how many runners there are.
#include "server/engine/lane/lane.h"

#include <sys/eventfd.h>

#include "server/engine/core/payloads.h"
#include "server/engine/lane/task_scope.h"

namespace treadle::engine {
namespace {

// Shorter tasks than this go fastest on one worker.
constexpr double kWorthSharing = 1.5e-6;
// For longer ones than this, the client's waking another worker costs little.
constexpr double kWorthWaking = 20e-6;

}  // namespace

void OpenLane(Job& job) {
  const v1::Payload& helper = job.spec().lane().runner();
  std::make_shared<Lane>(job, CallRunner("load_function", Fetch(job, helper, "the function")))
      ->Open();
}

Lane::Lane(Job& job, py::object helper)
    : job_(job.shared_from_this()),
      helper_(std::move(helper)),
      wakeup_(std::make_shared<posix::Fd>(lane::NewEventFd())) {}

bool Lane::Take(RunnerState& runner, TaskScope& scope, lane::Work& work) {
  MutexLock lock(mutex_);
  if (TryTakeLocked(runner, scope, work)) return true;
  if (closed_ || spinning_ || callee_->held_up() || !callee_->TryLead()) return false;
  const int64_t budget = SpinBudgetLocked();
  int client_core = budget > 0 ? callee_->client_core() : -1;
  lane::Spinner spinner(budget);
  spinning_ = true;
  if (callee_->wants_wake_up()) callee_->CancelWakeUp();
  bool taken = false;
  while (!taken && !closed_) {
    callee_->SetSpinning(true);
    lock.unlock();
    lane::LeaveCore(std::exchange(client_core, -1));
    const bool goes_on = spinner.Spin();
    lock.lock();
    if (!goes_on) break;
    if (!callee_->HasWork()) continue;
    callee_->SetSpinning(false);
    taken = TryTakeLocked(runner, scope, work);
  }
  callee_->SetSpinning(false);
  spinning_ = false;
  return taken;
}

bool Lane::TryTakeLocked(RunnerState& runner, TaskScope& scope, lane::Work& work) {
  closed_ = closed_ || job_->context().Done() || job_->recalled() || job_->engine().was_interrupted;
  if (closed_ || !callee_->TryTake(work)) return false;
  if (!std::exchange(runner.listed, true)) runner_states_.insert(&runner);
  runner.scope = &scope;
  runner.task = work.envelope.task;
  scope.Begin(runner.task);
  ++busy_;
  AddRunnerLocked(/*urgent=*/AreTasksLongLocked());
  return true;
}

bool Lane::AreTasksLongLocked() { return callee_->mean_seconds() > kWorthWaking; }

// It tells the client too.
int64_t Lane::SpinBudgetLocked() {
  Engine& engine = job_->engine();
  const std::optional<size_t> workers = engine.dispatcher.BusyUnlessContended();
  const size_t others = engine.active_lanes + (callee_->IsLedByAnother() ? 1 : 0);
  // Under the GIL, a spinning worker would hold the others up.
  const bool fits = workers && *workers + others <= engine.config.cores() &&
                    (!engine.gil_enabled || engine.config.workers() == 1);
  const auto budget = static_cast<int64_t>(fits ? engine.config.spin_seconds() * 1e9 : 0);
  callee_->SetSpin(budget);
  return budget;
}

void Lane::Finish(RunnerState& runner, const lane::Work& work, lane::Envelope ending,
                  lane::Body reply) {
  const MutexLock lock(mutex_);
  --busy_;
  runner.scope = nullptr;
  if (std::exchange(runner.cancelled, false)) {
    ending.kind = lane::Kind::kCancelled;
    reply = {};
  } else if (job_->context().Done()) {
    return;  // What it made of being interrupted is no outcome. The client has it run again.
  }
  callee_->Reply(ending, std::move(reply));
  tally_.Add(ending.kind, static_cast<uint64_t>(ending.time_ns) - work.envelope.time_ns);
}

void Lane::Print(uint64_t task, std::string_view text) {
  const MutexLock lock(mutex_);
  for (size_t at = 0; callee_ && at < text.size(); at += lane::Ring::kMaxBody) {
    callee_->Reply({.task = task, .kind = lane::Kind::kOutput},
                   lane::Body(std::string(text.substr(at, lane::Ring::kMaxBody))));
  }
}

void Lane::Drop(RunnerState& runner) {
  const MutexLock lock(mutex_);
  runner_states_.erase(&runner);
  if (runner.scope != nullptr) --busy_;
}

void Lane::Leave() {
  const MutexLock lock(mutex_);
  if (--runners_ == 0) {
    --job_->engine().active_lanes;
    callee_->StopLeading();
  }
  closed_ = closed_ || job_->context().Done();
  AddRunnerLocked(/*urgent=*/true);
  if (closed_) eventfd_write(wakeup_->get(), 1);
}

void Lane::AddRunnerLocked(bool urgent) {
  // A runner without a task is about to look for one.
  if (closed_ || busy_ < runners_ || runners_ == job_->engine().config.workers()) return;
  if (urgent ? callee_->RequestWakeUp()
             : callee_->mean_seconds() < kWorthSharing || !callee_->HasWork()) {
    return;
  }
  if (runners_++ == 0) ++job_->engine().active_lanes;
  callee_->TryLead();
  job_->Spawn(MakeRunner(shared_from_this()));
  SpinBudgetLocked();
}

void Lane::NoteStrayThreads() {
  internal::Report report;
  report.mutable_stray_threads();
  job_->Send(std::move(report));
}

}  // namespace treadle::engine
