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

}  // namespace

Scheduler::Scheduler(const Options& options)
    : options_(options),
      random_(options.seed),
      exclusive_backlog_(options.workers),
      budget_(options.workers, options.seed) {
  runtimes_.try_emplace("", Runtime{.keeps_spare = options.first_runtime.empty()});
  for (const std::string& name : options.runtimes) runtimes_.try_emplace(name);
  if (const std::string& first = options.first_runtime; !first.empty()) {
    runtimes_[first].keeps_spare = false;
    runtimes_[first].spare = Launch(first);
  }
}

void Scheduler::Handle(Time now, Event event) {
  now_ = now;
  std::visit([this](auto& specific) { On(specific); }, event);
}

std::vector<Action> Scheduler::Tick(Time now) {
  now_ = now;
  // Cancellations come first, so that no child times out after its parent has ended.
  while (true) {
    while (!to_cancel_.empty()) {
      for (const JobId child : std::exchange(to_cancel_, {})) On(CancelRequested{child});
    }
    if (deadlines_.empty() || deadlines_.begin()->first > now) break;
    Job& job = jobs_.at(deadlines_.begin()->second);
    SetDeadline(job, Time::max());
    OnDeadline(job);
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
  return found != jobs_.end() && found->second.record.fence == attempt.fence &&
         std::ranges::count(found->second.engines, attempt.engine) != 0;
}

bool Scheduler::FollowsActiveCall(JobId job) const {
  const Policy& own = PolicyOf(job);
  if (own.has_items) return false;
  for (const auto& [id, engine] : engines_) {
    for (auto it = engine.jobs.begin(); it != engine.jobs.end() && it->first < job; ++it) {
      if (it->second.is_call && PolicyOf(it->first).queue == own.queue) return true;
    }
  }
  return false;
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
    const std::vector<EngineId> places(event.environment.in_processes ? options_.workers : 1);
    job.pool = pools_.emplace(event.environment, Pool{Backlog(options_.workers), places}).first;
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
  if (event.environment.is_clients) {
    runtimes_.try_emplace(event.environment.runtime, Runtime{.keeps_spare = false});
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
  if (!job.engines.empty()) return Stop(job, {.cause = Cause::kCancelled});
  if (job.phase == Phase::kWaiting) BacklogOf(job).Withdraw(job.entry());
  Complete(job, {.cause = Cause::kCancelled});
}

void Scheduler::On(const QueuePaused& event) {
  exclusive_backlog_.SetPaused(event.queue, event.paused);
  for (auto& [environment, pool] : pools_) pool.backlog.SetPaused(event.queue, event.paused);
  if (!event.paused) return;
  for (const auto& [engine_id, engine] : engines_) {
    for (const auto& [id, assignment] : engine.jobs) {
      Job& job = jobs_.at(id);
      // A spread job that has begun goes on in all its processes.
      if (job.policy.queue == event.queue && !(job.spread && job.record.running)) {
        RecallFrom(engine_id, job);
      }
    }
  }
}

void Scheduler::On(const Started& event) {
  Job* job = Find(event.attempt);
  if (job == nullptr) return;
  engines_.at(event.attempt.engine).jobs.at(job->id).started = true;
  if (std::exchange(job->record.running, true)) return;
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
  // A spread job has no worker only while none of its members has.
  engines_.at(event.attempt.engine).jobs.at(job->id).waited = event.time;
  for (const EngineId engine : job->engines) {
    const Assignment& member = engines_.at(engine).jobs.at(job->id);
    if (member.started && member.waited == Duration::zero()) return;
  }
  for (const EngineId engine : job->engines) engines_.at(engine).jobs.at(job->id).waited = {};
  SetDeadline(*job, job->deadline + event.time);
}

void Scheduler::On(const Awaiting& event) {
  Job* job = Find(event.attempt);
  if (job == nullptr || job->awaiting || awaiting_jobs_ >= kMaxAwaitingJobs) return;
  if (job->traits.exclusive && !HasEnginesToSpare()) return;
  job->awaiting = true;
  ++awaiting_jobs_;
  BacklogOf(*job).Release(job->entry());
  Engine& engine = engines_.at(event.attempt.engine);
  if (std::exchange(engine.jobs.at(job->id).is_call, false)) --engine.calls;
}

void Scheduler::On(Failing& event) {
  if (Job* job = Find(event.attempt)) {
    Stop(*job, {.cause = event.cause, .failure = std::move(event.failure)});
  }
}

void Scheduler::On(Ended& event) {
  Job* job = Find(event.attempt);
  if (job == nullptr) return;
  const Assignment assignment = TakeBack(*job, event.attempt.engine);
  if (job->spread) return EndMember(*job, event, assignment);
  const bool succeeded = event.how == Ended::How::kSucceeded;
  // Work that finished as its time ran out is kept; a stored cancellation always holds.
  if (job->phase == Phase::kStopping && !(succeeded && job->outcome.cause == Cause::kTimedOut)) {
    return ApplyRetryPolicy(*job, std::move(job->outcome));
  }
  if (succeeded) return Complete(*job, {.cause = Cause::kSucceeded});
  if (event.how == Ended::How::kStopped) return RunAgain(*job);
  if (event.how == Ended::How::kPostponed) return RunAgain(*job, kPostponedBackoff);
  if (event.how == Ended::How::kFailedRetryably &&
      job->record.retries_spent < job->policy.retries) {
    RecordFailedAttempt(*job, {.cause = Cause::kFailed, .failure = std::move(event.failure)});
    return RunAgain(*job, ++job->record.retries_spent);
  }
  Complete(*job, {.cause = Cause::kFailed, .failure = std::move(event.failure)});
}

void Scheduler::OnDeadline(Job& job) {
  if (job.phase == Phase::kBackingOff) return Enqueue(job);
  if (job.phase == Phase::kRunning) {
    // Its work is done in time, but another job's code may keep a member from saying so.
    const auto is_shared = [this](EngineId it) { return engines_.at(it).jobs.size() > 1; };
    if (job.spread && job.spread->is_done && std::ranges::all_of(job.engines, is_shared)) {
      return SetDeadline(job, now_ + std::chrono::seconds(1));
    }
    return Stop(job, {.cause = Cause::kTimedOut});
  }
  CHECK(job.phase == Phase::kStopping) << "job " << job.id << " has a stray deadline";
  while (!job.engines.empty()) Abandon(job, job.engines.back());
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
  CHECK(job.engines.empty()) << "job " << job.id << " is queued while it is in an engine";
  if (!job.policy.restartable && job.record.attempts > 0)
    return Complete(job, {.cause = Cause::kCrashed});
  RecordFailedAttempt(job, {.cause = Cause::kInterrupted});
  job.phase = Phase::kWaiting;
  job.traits = Backlog::Traits::Of(job.policy, job.record);
  BacklogOf(job).Add(job.entry());
}

// From kWaiting; or for a further member of a spread job.
void Scheduler::DispatchTo(Job& job, EngineId engine_id) {
  if (job.engines.empty()) {
    CHECK(job.phase == Phase::kWaiting) << "job " << job.id << " is dispatched twice";
    job.phase = Phase::kDispatched;
    if (job.record.fence++ > 0) {
      changed_.insert(job.id);
      actions_.emplace_back(DiscardForRerun(job.id, job.policy.resume));
    }
    job.spread = WidthOf(job) > 1 ? std::make_unique<Spread>() : nullptr;
    if (job.spread) spread_.insert(job.id);
  }
  Dispatch dispatch{.engine = engine_id,
                    .job = job.id,
                    .fence = job.record.fence,
                    .attempt = job.record.attempts + (job.record.running ? 0 : 1),
                    .suspects = job.suspects};
  Assignment assignment{.is_call = !job.policy.has_items};
  if (job.spread) {
    std::vector<bool> taken(WidthOf(job));
    for (const EngineId other : job.engines)
      taken[engines_.at(other).jobs.at(job.id).member] = true;
    assignment.member = std::ranges::find(taken, false) - taken.begin();
    assignment.lost = job.spread->lost.size();
    dispatch.member = {.index = assignment.member, .count = WidthOf(job), .lost = job.spread->lost};
  }
  Engine& engine = engines_.at(engine_id);
  engine.jobs.emplace(job.id, assignment);
  engine.calls += assignment.is_call ? 1 : 0;
  job.engines.push_back(engine_id);
  budget_.AddJob(engine_id, job.policy);
  actions_.emplace_back(std::move(dispatch));
}

// From any phase in an engine. The first outcome stands, unless a cancellation follows; or any
// other, if the first was only to make the job run again.
void Scheduler::Stop(Job& job, Outcome outcome) {
  const bool first = std::exchange(job.phase, Phase::kStopping) != Phase::kStopping;
  if (first || outcome.cause == Cause::kCancelled || job.outcome.cause == Cause::kInterrupted) {
    job.outcome = std::move(outcome);
  }
  if (!first) return;
  SetDeadline(job, Time::max());
  for (const EngineId engine : job.engines) {
    actions_.emplace_back(Interrupt{.engine = engine, .job = job.id});
    // An engine that is still starting has had no chance to obey.
    if (engines_.at(engine).ready) SetDeadline(job, now_ + options_.stop_grace);
  }
}

// Asks for the job back, if that can still have an effect.
void Scheduler::RecallFrom(EngineId engine, Job& job) {
  Assignment& assignment = engines_.at(engine).jobs.at(job.id);
  if (job.phase == Phase::kStopping || (assignment.started && !job.policy.open_ended)) return;
  if (!std::exchange(assignment.recalled, true)) {
    actions_.emplace_back(Recall{.engine = engine, .job = job.id});
  }
}

// From any phase in that engine. If it was the job's last, the caller gives the job its next phase.
Scheduler::Assignment Scheduler::TakeBack(Job& job, EngineId engine_id) {
  budget_.RemoveJob(engine_id, job.policy);
  Engine& engine = engines_.at(engine_id);
  const Assignment assignment = engine.jobs.extract(job.id).mapped();
  engine.last_used = now_;
  if (assignment.is_call) --engine.calls;
  if (assignment.is_call && assignment.started) {
    engine.stalled = false;
    engine.pace.Count(now_);
  }
  job.engines.erase(std::ranges::find(job.engines, engine_id));
  if (!job.engines.empty()) return assignment;

  if (std::exchange(job.awaiting, false)) {
    --awaiting_jobs_;
  } else {
    BacklogOf(job).Release(job.entry());
  }
  if (job.spread) {
    spread_.erase(job.id);
    actions_.emplace_back(RemoveScratch{.job = job.id, .fence = job.record.fence});
  }
  SetDeadline(job, Time::max());
  if (std::exchange(job.record.running, false)) --running_jobs_;
  changed_.insert(job.id);
  return assignment;
}

// For a job that has just left an engine with work undone. It first pauses as before the retry
// with the number `backoff`, if that is not zero.
void Scheduler::RunAgain(Job& job, uint32_t backoff) {
  if (backoff != 0) job.not_before = std::max(job.not_before, now_ + Backoff(backoff, random_));
  if (job.engines.empty()) {
    if (job.not_before <= now_) return Enqueue(job);
    job.phase = Phase::kBackingOff;
    return SetDeadline(job, job.not_before);
  }
  // A new member can take over a map's items. But the tables of a MapReduce's are gone.
  const bool must_move = job.record.suspect && !job.traits.exclusive;
  if (job.policy.resume != Resume::kFromBatches || must_move) {
    return Stop(job, {.cause = Cause::kInterrupted});
  }
  // It goes on as its next attempt, if this one has been recorded as failed.
  if (job.record.running && job.attempts_recorded == job.record.attempts) {
    ++job.record.attempts;
    changed_.insert(job.id);
  }
}

// For a job that has just left an engine.
void Scheduler::Fail(Job& job, Outcome outcome) {
  job.engines.empty() ? Complete(job, std::move(outcome)) : Stop(job, std::move(outcome));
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
