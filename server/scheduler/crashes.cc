// Finds the job, or the item, that crashed or hung an engine. A crash in a shared engine is
// nobody's fault yet: a job must crash an engine of its own, and an item must crash it while it is
// being run by itself as a suspect. Only those spend retries. A worker process runs one thing at a
// time, so its crash needs no such second run.
#include <algorithm>

#include "server/scheduler/backoff.h"
#include "server/scheduler/scheduler.h"

namespace treadle::scheduler {
namespace {

using Cause = Outcome::Cause;

// After this many doubtful crashes in a row, a job or item that ran alone counts as the cause.
constexpr uint32_t kMaxUnprovenCrashes = 3;
// A job that was crowded out of memory pauses as before this retry: about a second.
constexpr uint32_t kCrowdedBackoff = 5;
// After so many in a row, a runtime's Python counts as gone.
constexpr uint32_t kMaxFailedLaunches = 3;

}  // namespace

void Scheduler::On(const Overdue& event) {
  const auto found = jobs_.find(event.job);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  if (!IsCurrent({job.id, job.record.fence, event.engine}) || job.phase != Phase::kRunning) return;
  actions_.emplace_back(Interrupt{.engine = event.engine, .job = job.id});
  const Engine& engine = engines_.at(event.engine);
  const bool alone =
      engine.environment.in_processes ||
      (engine.role == Role::kExclusive &&
       (!job.policy.has_items || std::ranges::binary_search(job.suspects, event.item)));
  Abandon(job, event.engine);
  if (event.frozen && !alone) {
    job.record.suspect = true;
    job.suspects = {event.item};
    return Enqueue(job);
  }
  if (job.spread) AddSuspects(job, {event.item});
  ApplyRetryPolicy(job, {.cause = Cause::kTimedOut, .item = event.item});
}

void Scheduler::On(const EngineDied& event) {
  const auto found = engines_.find(event.engine);
  if (found == engines_.end()) return;
  const Engine engine = found->second;
  const bool is_process = engine.environment.in_processes;

  std::set<JobId> active;
  for (const EngineDied::Activity& activity : event.activities) active.insert(activity.job);
  // A parent that ran again beside its child would submit the same crash, without end.
  const std::set<JobId> parents = AncestorsOf(active);
  for (const auto& [id, assignment] : engine.jobs) {
    Job& job = jobs_.at(id);
    // The crash may have overtaken the report.
    if (active.contains(id)) On(Started{{id, job.record.fence, event.engine}});
    // If no worker was busy, a thread that some job had started may be at fault.
    const bool suspect =
        active.empty() ? assignment.started : active.contains(id) || parents.contains(id);
    const bool alone =
        engine.role == Role::kExclusive ||
        (is_process && (active.empty() ? engine.jobs.size() == 1 : active == std::set{id}));
    // What kills several members at once, from outside, counts once.
    const bool is_counted = job.spread && assignment.lost < job.spread->lost_when_counted &&
                            event.fault == EngineDied::Fault::kDoubtful;
    TakeBack(job, event.engine);
    LoseMember(job, event.engine);
    if (job.phase == Phase::kStopping) {
      if (job.engines.empty()) ApplyRetryPolicy(job, std::move(job.outcome));
    } else if (suspect && !engine.killed && !is_counted) {
      AttributeCrash(job, event, alone, is_process);
    } else {
      RunAgain(job);
    }
  }
  Unlist(event.engine);
  budget_.Close(event.engine);
  engines_.erase(event.engine);
  if (!engine.ready && !engine.killed) OnFailedLaunch(engine.environment, event);
}

// Jobs wait for a Python only while it may yet start, or has processes left that can run them.
void Scheduler::OnFailedLaunch(const Environment& environment, const EngineDied& death) {
  Runtime& runtime = runtimes_.at(environment.runtime);
  const uint32_t failures = ++runtime.failed_launches;
  // A client's Python is tried only for jobs that wait, so none should wait long.
  const uint32_t pause = runtime.keeps_spare ? failures : std::min(failures, kMaxFailedLaunches);
  runtime.launch_at = now_ + Backoff(pause, random_);
  if (failures < kMaxFailedLaunches || death.fault != EngineDied::Fault::kOwn) return;
  std::vector<JobId> stranded;
  for (const auto& [id, job] : jobs_) {
    const auto& [its, pool] = *job.pool;
    const bool needs_new = job.traits.exclusive || job.policy.open_ended || !pool.has_engines();
    const bool waits = job.phase == Phase::kWaiting || job.phase == Phase::kBackingOff;
    const bool is_held = pool.backlog.paused().contains(job.policy.queue);
    if (its.in_processes && its.runtime == environment.runtime && waits && needs_new && !is_held) {
      stranded.push_back(id);
    }
  }
  for (const JobId id : stranded) {
    Job& job = jobs_.at(id);
    if (job.phase == Phase::kWaiting) BacklogOf(job).Withdraw(job.entry());
    Complete(job, {.cause = Cause::kNoPython, .failure = death.failure});
  }
}

std::set<JobId> Scheduler::AncestorsOf(const std::set<JobId>& jobs) const {
  std::set<JobId> ancestors;
  for (const JobId id : jobs) {
    auto job = jobs_.find(id);
    while (job != jobs_.end() && ancestors.insert(job->second.policy.parent).second) {
      job = jobs_.find(job->second.policy.parent);
    }
  }
  return ancestors;
}

void Scheduler::AddSuspects(Job& job, const std::vector<uint64_t>& items) {
  std::vector<uint64_t> all;
  std::ranges::set_union(job.suspects, items, std::back_inserter(all));
  job.suspects = std::move(all);
}

void Scheduler::AttributeCrash(Job& job, const EngineDied& crash, bool alone, bool is_process) {
  std::vector<uint64_t> items;
  for (const EngineDied::Activity& activity : crash.activities) {
    if (job.policy.has_items && activity.job == job.id && activity.item)
      items.push_back(*activity.item);
  }
  std::ranges::sort(items);
  const bool is_own_fault = crash.fault == EngineDied::Fault::kOwn;
  const bool item_identified =
      crash.activities.size() == 1 && items.size() == 1 &&
      ((is_process && is_own_fault) || std::ranges::binary_search(job.suspects, items.front()));
  if (!job.spread) job.suspects.clear();
  AddSuspects(job, items);
  job.record.suspect |= !is_process || !alone;
  Outcome outcome{.cause = Cause::kCrashed, .failure = crash.failure};
  if (!alone || crash.fault == EngineDied::Fault::kCrowding) {
    RecordFailedAttempt(job, outcome);
    return RunAgain(job, alone ? kCrowdedBackoff : 0);
  }

  if (job.spread) job.spread->lost_when_counted = job.spread->lost.size();
  const uint32_t crashes = ++job.record.unproven_crashes;
  const bool identified = item_identified || !job.policy.has_items;
  const bool at_fault =
      identified ? is_own_fault || crashes >= kMaxUnprovenCrashes : crashes > kMaxUnprovenCrashes;
  if (!at_fault) {
    RecordFailedAttempt(job, outcome);
    return RunAgain(job);
  }
  job.record.unproven_crashes = 0;
  if (item_identified) outcome.item = items.front();
  ApplyRetryPolicy(job, std::move(outcome));
}

// For a job that has just left an engine. `outcome` is that of its attempt, or of one of its items.
void Scheduler::ApplyRetryPolicy(Job& job, Outcome outcome) {
  const Policy& policy = job.policy;
  if (outcome.cause == Cause::kInterrupted) return RunAgain(job);
  const bool retryable = (outcome.cause == Cause::kCrashed && policy.retry_crashes) ||
                         (outcome.cause == Cause::kTimedOut && policy.retry_timeouts);
  if (!policy.has_items) {
    if (retryable && job.record.retries_spent < policy.retries) {
      RecordFailedAttempt(job, outcome);
      return RunAgain(job, ++job.record.retries_spent);
    }
  } else if (outcome.item) {
    uint32_t& spent = job.item_retries[*outcome.item];
    if (retryable && spent < policy.retries) {
      RecordFailedAttempt(job, outcome);
      return RunAgain(job, ++spent);
    }
    if (policy.allows_failed_items) {
      RecordFailedAttempt(job, outcome);
      job.item_retries.erase(*outcome.item);
      std::erase(job.suspects, *outcome.item);
      actions_.emplace_back(PoisonItem{.job = job.id, .outcome = std::move(outcome)});
      return RunAgain(job);
    }
  }
  Fail(job, std::move(outcome));
}

}  // namespace treadle::scheduler
