// Finds the job, or the item, that crashed or hung an engine. A crash in a shared engine is
// nobody's fault yet: a job must crash an engine of its own, and an item must crash it while it is
// being run by itself as a suspect. Only those spend retries.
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

}  // namespace

void Scheduler::On(const Overdue& event) {
  const auto found = jobs_.find(event.job);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  if (job.engine != event.engine || job.phase != Phase::kRunning) return;
  actions_.emplace_back(Interrupt{.engine = job.engine, .job = job.id});
  const bool alone =
      engines_.at(job.engine).role == Role::kExclusive &&
      (!job.policy.has_items || std::ranges::binary_search(job.suspects, event.item));
  Abandon(job);
  if (event.frozen && !alone) {
    job.record.suspect = true;
    job.suspects = {event.item};
    return Enqueue(job);
  }
  ApplyRetryPolicy(job, {.cause = Cause::kTimedOut, .item = event.item});
}

void Scheduler::On(const EngineDied& event) {
  const auto found = engines_.find(event.engine);
  if (found == engines_.end()) return;
  const Engine engine = found->second;
  if (Runtime& runtime = runtimes_.at(engine.environment.runtime);
      !engine.ready && !engine.killed) {
    runtime.launch_at = now_ + Backoff(++runtime.failed_launches, random_);
  }

  std::set<JobId> active;
  for (const EngineDied::Activity& activity : event.activities) active.insert(activity.job);
  // A parent that ran again beside its child would submit the same crash, without end.
  const std::set<JobId> parents = AncestorsOf(active);
  for (const JobId id : engine.jobs) {
    Job& job = jobs_.at(id);
    // The crash may have overtaken the report.
    if (active.contains(id)) On(Started{{.job = id, .fence = job.record.fence}});
    // If no worker was busy, a thread that some job had started may be at fault.
    const bool suspect =
        active.empty() ? job.record.running : active.contains(id) || parents.contains(id);
    TakeBack(job);
    if (job.phase == Phase::kStopping) {
      ApplyRetryPolicy(job, std::move(job.outcome));
    } else if (suspect && !engine.killed) {
      AttributeCrash(job, event, engine.role == Role::kExclusive);
    } else {
      Enqueue(job);
    }
  }
  Unlist(event.engine);
  budget_.Close(event.engine);
  engines_.erase(event.engine);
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

void Scheduler::AttributeCrash(Job& job, const EngineDied& crash, bool alone) {
  std::vector<uint64_t> items;
  for (const EngineDied::Activity& activity : crash.activities) {
    if (job.policy.has_items && activity.job == job.id && activity.item)
      items.push_back(*activity.item);
  }
  std::ranges::sort(items);
  const bool item_identified = crash.activities.size() == 1 && items.size() == 1 &&
                               std::ranges::binary_search(job.suspects, items.front());
  job.suspects = items;
  job.record.suspect = true;
  Outcome outcome{.cause = Cause::kCrashed, .failure = crash.failure};
  if (!alone || crash.fault == EngineDied::Fault::kCrowding) {
    RecordFailedAttempt(job, outcome);
    return alone ? Retry(job, kCrowdedBackoff) : Enqueue(job);
  }

  const uint32_t crashes = ++job.record.unproven_crashes;
  const bool identified = item_identified || !job.policy.has_items;
  const bool at_fault =
      identified ? crash.fault == EngineDied::Fault::kOwn || crashes >= kMaxUnprovenCrashes
                 : crashes > kMaxUnprovenCrashes;
  if (!at_fault) {
    RecordFailedAttempt(job, outcome);
    return Enqueue(job);
  }
  job.record.unproven_crashes = 0;
  if (item_identified) outcome.item = items.front();
  ApplyRetryPolicy(job, std::move(outcome));
}

// From outside any engine. `outcome` is that of the job's attempt, or of one of its items.
void Scheduler::ApplyRetryPolicy(Job& job, Outcome outcome) {
  const Policy& policy = job.policy;
  const bool retryable = (outcome.cause == Cause::kCrashed && policy.retry_crashes) ||
                         (outcome.cause == Cause::kTimedOut && policy.retry_timeouts);
  if (!policy.has_items) {
    if (retryable && job.record.retries_spent < policy.retries) {
      RecordFailedAttempt(job, outcome);
      return Retry(job, ++job.record.retries_spent);
    }
  } else if (outcome.item) {
    uint32_t& spent = job.item_retries[*outcome.item];
    if (retryable && spent < policy.retries) {
      RecordFailedAttempt(job, outcome);
      return Retry(job, ++spent);
    }
    if (policy.allows_failed_items) {
      RecordFailedAttempt(job, outcome);
      job.item_retries.erase(*outcome.item);
      std::erase(job.suspects, *outcome.item);
      actions_.emplace_back(PoisonItem{.job = job.id, .outcome = std::move(outcome)});
      return Enqueue(job);
    }
  }
  Complete(job, std::move(outcome));
}

}  // namespace treadle::scheduler
