#include "server/scheduler/scheduler.h"

#include <algorithm>

#include "absl/log/check.h"
#include "server/scheduler/backoff.h"
#include "server/scheduler/reruns.h"

namespace treadle::scheduler {
namespace {

using Cause = Outcome::Cause;

// Each has a stack, and an event loop or a thread.
constexpr size_t kMaxAwaitingJobs = 20'000;
// A job that is postponed pauses as before this retry: under half a second.
constexpr uint32_t kPostponedBackoff = 3;

}  // namespace

Scheduler::Scheduler(const Options& options)
    : options_(options),
      random_(options.seed),
      exclusive_backlog_(options.workers),
      budget_(options.workers, options.seed) {
  runtimes_.try_emplace("");
  for (const std::string& name : options.runtimes) runtimes_.try_emplace(name);
}

void Scheduler::Handle(Time now, Event event) {
  now_ = now;
  std::visit([this](auto& specific) { On(specific); }, event);
}

std::vector<Action> Scheduler::Tick(Time now) {
  now_ = now;
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    Job& job = jobs_.at(deadlines_.begin()->second);
    SetDeadline(job, Time::max());
    OnDeadline(job);
  }
  while (!to_cancel_.empty()) {
    for (const JobId child : std::exchange(to_cancel_, {})) On(CancelRequested{child});
  }
  KillUnusedEngines();
  DispatchWaitingJobs();
  KillUnusedEngines();  // Those that have made room.
  budget_.Tick(now, actions_);
  for (const JobId id : std::exchange(changed_, {})) {
    actions_.emplace_back(Persist{.job = id, .record = jobs_.at(id).record});
  }
  return std::exchange(actions_, {});
}

Time Scheduler::NextDeadline() const {
  return std::min({deadlines_.empty() ? Time::max() : deadlines_.begin()->first,
                   NextEngineDeadline(), budget_.NextDeadline()});
}

bool Scheduler::IsCurrent(const Attempt& attempt) const {
  const auto found = jobs_.find(attempt.job);
  return found != jobs_.end() && found->second.engine != 0 &&
         found->second.record.fence == attempt.fence;
}

Backlog& Scheduler::BacklogOf(const Job& job) {
  return job.traits.exclusive ? exclusive_backlog_ : job.pool->second.backlog;
}

Scheduler::Job* Scheduler::Find(const Attempt& attempt) {
  return IsCurrent(attempt) ? &jobs_.at(attempt.job) : nullptr;
}

void Scheduler::On(Admitted& event) {
  const auto [place, added] = jobs_.try_emplace(
      event.job, Job{.id = event.job, .policy = std::move(event.policy), .record = event.record});
  CHECK(added) << "job " << event.job << " was admitted twice";
  Job& job = place->second;
  job.pool = pools_.find(event.environment);
  if (job.pool == pools_.end()) {
    job.pool = pools_.emplace(event.environment, Pool{Backlog(options_.workers)}).first;
    for (const std::string& queue : exclusive_backlog_.paused())
      job.pool->second.backlog.SetPaused(queue, true);
  }
  ++job.pool->second.jobs;
  if (job.policy.parent != 0) children_.emplace(job.policy.parent, job.id);
  if (job.policy.session != 0) owned_.emplace(job.policy.session, job.id);
  if (const auto& found = event.recovery;
      found &&
      (found->cancel_requested || !CanHaveChildren({found->parent}) || !job.policy.durable)) {
    to_cancel_.push_back(job.id);   // Not at once, since its children are still to be admitted.
    job.policy.restartable = true;  // It waits only for that.
  }
  job.admitted = now_;
  job.attempts_recorded = job.record.attempts - (job.record.running ? 1 : 0);
  if (std::exchange(job.record.running, false)) changed_.insert(job.id);
  if (options_.only_runtime && options_.only_runtime != event.environment.runtime) {
    return Complete(job, {.cause = Cause::kForbidden});
  }
  if (!runtimes_.contains(event.environment.runtime)) {
    return Complete(job, {.cause = Cause::kNoRuntime, .failure = event.environment.runtime});
  }
  if (!jobs_.contains(job.policy.source)) return Enqueue(job);
  job.phase = Phase::kAwaitingSource;
  chained_.emplace(job.policy.source, job.id);
}

void Scheduler::On(const SessionEnded& event) {
  for (auto it = owned_.lower_bound({event.session, 0});
       it != owned_.end() && it->first == event.session; ++it) {
    to_cancel_.push_back(it->second);
  }
}

void Scheduler::On(const CancelRequested& event) {
  const auto found = jobs_.find(event.job);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  CancelChildren(job.id);
  if (job.engine != 0) return Stop(job, {.cause = Cause::kCancelled});
  if (job.phase == Phase::kWaiting) BacklogOf(job).Withdraw(job.entry());
  Complete(job, {.cause = Cause::kCancelled});
}

void Scheduler::On(const QueuePaused& event) {
  exclusive_backlog_.SetPaused(event.queue, event.paused);
  for (auto& [environment, pool] : pools_) pool.backlog.SetPaused(event.queue, event.paused);
  if (!event.paused) return;
  for (const auto& [engine_id, engine] : engines_) {
    for (const JobId id : engine.jobs) {
      const Job& job = jobs_.at(id);
      if (job.recallable() && job.policy.queue == event.queue) {
        actions_.emplace_back(Recall{.engine = engine_id, .job = id});
      }
    }
  }
}

void Scheduler::On(const Started& event) {
  Job* job = Find(event.attempt);
  if (job == nullptr || job->record.running) return;
  job->record.running = true;
  ++running_jobs_;
  ++job->record.attempts;
  changed_.insert(job->id);
  if (job->phase != Phase::kDispatched) return;
  job->phase = Phase::kRunning;
  if (job->policy.timeout) SetDeadline(*job, now_ + *job->policy.timeout);
}

void Scheduler::On(const Progressed& event) {
  Job* job = Find(event.attempt);
  if (job != nullptr && std::exchange(job->record.unproven_crashes, 0) > 0)
    changed_.insert(job->id);
}

void Scheduler::On(const Waited& event) {
  Job* job = Find(event.attempt);
  if (job == nullptr || job->phase != Phase::kRunning || !job->policy.timeout) return;
  SetDeadline(*job, job->deadline + event.time);
}

void Scheduler::On(const Awaiting& event) {
  Job* job = Find(event.attempt);
  if (job == nullptr || job->awaiting || awaiting_jobs_ >= kMaxAwaitingJobs) return;
  if (job->traits.exclusive && !HasEnginesToSpare()) return;
  job->awaiting = true;
  ++awaiting_jobs_;
  BacklogOf(*job).Release(job->entry());
}

void Scheduler::On(Failing& event) {
  if (Job* job = Find(event.attempt)) {
    Stop(*job, {.cause = event.cause, .failure = std::move(event.failure)});
  }
}

void Scheduler::On(Ended& event) {
  Job* job = Find(event.attempt);
  if (job == nullptr) return;
  const bool succeeded = event.how == Ended::How::kSucceeded;
  // Work that finished as its time ran out is kept; a stored cancellation always holds.
  const bool overruled =
      job->phase == Phase::kStopping && !(succeeded && job->outcome.cause == Cause::kTimedOut);
  TakeBack(*job);
  if (overruled) return ApplyRetryPolicy(*job, std::move(job->outcome));
  if (succeeded) return Complete(*job, {.cause = Cause::kSucceeded});
  if (event.how == Ended::How::kStopped) return Enqueue(*job);
  if (event.how == Ended::How::kPostponed) return Retry(*job, kPostponedBackoff);
  if (event.how == Ended::How::kFailedRetryably &&
      job->record.retries_spent < job->policy.retries) {
    RecordFailedAttempt(*job, {.cause = Cause::kFailed, .failure = std::move(event.failure)});
    return Retry(*job, ++job->record.retries_spent);
  }
  Complete(*job, {.cause = Cause::kFailed, .failure = std::move(event.failure)});
}

void Scheduler::OnDeadline(Job& job) {
  if (job.phase == Phase::kBackingOff) return Enqueue(job);
  if (job.phase == Phase::kRunning) return Stop(job, {.cause = Cause::kTimedOut});
  CHECK(job.phase == Phase::kStopping) << "job " << job.id << " has a stray deadline";
  Abandon(job);
  ApplyRetryPolicy(job, std::move(job.outcome));
}

// Stores why the job's last attempt has ended, unless that has been done.
void Scheduler::RecordFailedAttempt(Job& job, const Outcome& outcome) {
  if (std::exchange(job.attempts_recorded, job.record.attempts) == job.record.attempts) return;
  actions_.emplace_back(
      FailedAttempt{.job = job.id, .attempt = job.record.attempts, .outcome = outcome});
}

// From outside any engine.
void Scheduler::Enqueue(Job& job) {
  CHECK(job.engine == 0) << "job " << job.id << " is queued while in engine " << job.engine;
  if (!job.policy.restartable && job.record.attempts > 0)
    return Complete(job, {.cause = Cause::kCrashed});
  RecordFailedAttempt(job, {.cause = Cause::kInterrupted});
  job.phase = Phase::kWaiting;
  job.traits = Backlog::Traits::Of(job.policy, job.record);
  BacklogOf(job).Add(job.entry());
}

// From kWaiting.
void Scheduler::DispatchTo(Job& job, EngineId engine) {
  CHECK(job.phase == Phase::kWaiting) << "job " << job.id << " is dispatched twice";
  job.phase = Phase::kDispatched;
  job.engine = engine;
  engines_.at(engine).jobs.insert(job.id);
  budget_.AddJob(engine, job.policy);
  if (job.record.fence > 0) {
    changed_.insert(job.id);
    actions_.emplace_back(DiscardForRerun(job.id, job.policy.resume));
  }
  actions_.emplace_back(Dispatch{.engine = engine,
                                 .job = job.id,
                                 .fence = ++job.record.fence,
                                 .attempt = job.record.attempts + 1,
                                 .suspects = job.suspects});
}

// From any phase in an engine. The first outcome stands, unless a cancellation follows.
void Scheduler::Stop(Job& job, Outcome outcome) {
  const bool first = std::exchange(job.phase, Phase::kStopping) != Phase::kStopping;
  if (first || outcome.cause == Cause::kCancelled) job.outcome = std::move(outcome);
  if (!first) return;
  actions_.emplace_back(Interrupt{.engine = job.engine, .job = job.id});
  // An engine that is still starting has had no chance to obey.
  if (engines_.at(job.engine).ready) SetDeadline(job, now_ + options_.stop_grace);
}

// From any phase in an engine. The caller gives the job its next phase.
void Scheduler::TakeBack(Job& job) {
  budget_.RemoveJob(job.engine, job.policy);
  Engine& engine = engines_.at(std::exchange(job.engine, 0));
  engine.jobs.erase(job.id);
  engine.last_used = now_;
  if (std::exchange(job.awaiting, false)) {
    --awaiting_jobs_;
  } else {
    BacklogOf(job).Release(job.entry());
  }
  SetDeadline(job, Time::max());
  if (std::exchange(job.record.running, false)) --running_jobs_;
  changed_.insert(job.id);
}

// From outside any engine.
void Scheduler::Retry(Job& job, uint32_t number) {
  job.phase = Phase::kBackingOff;
  SetDeadline(job, now_ + Backoff(number, random_));
}

// From outside any engine and the backlog. Destroys `job`.
void Scheduler::Complete(Job& job, Outcome outcome) {
  const JobId id = job.id;
  SetDeadline(job, Time::max());
  if (outcome.cause != Cause::kSucceeded) CancelChildren(id);
  children_.erase({job.policy.parent, id});
  owned_.erase({job.policy.session, id});
  chained_.erase({job.policy.source, id});
  actions_.emplace_back(Finish{.job = id,
                               .record = job.record,
                               .outcome = std::move(outcome),
                               .policy = std::move(job.policy),
                               .age = now_ - job.admitted});
  --job.pool->second.jobs;
  changed_.erase(id);
  jobs_.erase(id);
  for (auto it = chained_.lower_bound({id, 0}); it != chained_.end() && it->first == id;) {
    Enqueue(jobs_.at(it->second));
    it = chained_.erase(it);
  }
}

// Its children are cancelled at the next Tick(), where no list of jobs is being walked.
void Scheduler::CancelChildren(JobId parent) {
  for (auto it = children_.lower_bound({parent, 0});
       it != children_.end() && it->first == parent;) {
    to_cancel_.push_back(it->second);
    it = children_.erase(it);
  }
}

void Scheduler::SetDeadline(Job& job, Time deadline) {
  if (job.deadline != Time::max()) deadlines_.erase({job.deadline, job.id});
  job.deadline = deadline;
  if (deadline != Time::max()) deadlines_.emplace(deadline, job.id);
}

}  // namespace treadle::scheduler
