// Finds the job, or the item, that crashed or hung an engine. Nothing is blamed for a crash in
// company: a job must crash an engine of its own, and an item must crash it while it is being run
// by itself as a suspect. Only the blamed spend retries.
#include <algorithm>

#include "server/scheduler/backoff.h"
#include "server/scheduler/scheduler.h"

namespace treadle::scheduler {
namespace {

using Cause = Verdict::Cause;

// After this many doubtful crashes in a row, a job or item that ran alone is blamed all the same.
constexpr uint32_t kMaxStrikes = 3;
// A job that was crowded out of memory pauses as before this retry: about a second.
constexpr uint32_t kCrowdedBackoff = 5;

}  // namespace

void Scheduler::On(const Overdue& event) {
  const auto found = jobs_.find(event.job);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  if (job.engine != event.engine || job.phase != Phase::kRunning) return;
  actions_.emplace_back(Interrupt{.engine = job.engine, .job = job.id});
  const bool alone = engines_.at(job.engine).role == Role::kSolo &&
                     (!job.policy.wide || std::ranges::binary_search(job.suspects, event.item));
  Abandon(job);
  if (event.frozen && !alone) {
    job.record.suspect = true;
    job.suspects = {event.item};
    return Enqueue(job);
  }
  Sentence(job, {.cause = Cause::kTimedOut, .item = event.item});
}

void Scheduler::On(const EngineDied& event) {
  const auto found = engines_.find(event.engine);
  if (found == engines_.end()) return;
  const Engine engine = found->second;
  if (Runtime& runtime = runtimes_.at(engine.habitat.runtime); !engine.ready && !engine.killed) {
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
      Sentence(job, std::move(job.verdict));
    } else if (suspect && !engine.killed) {
      Investigate(job, event, engine.role == Role::kSolo);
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

void Scheduler::Investigate(Job& job, const EngineDied& crash, bool solo) {
  std::vector<uint64_t> items;
  for (const EngineDied::Activity& activity : crash.activities) {
    if (job.policy.wide && activity.job == job.id && activity.item) items.push_back(*activity.item);
  }
  std::ranges::sort(items);
  const bool item_caught = crash.activities.size() == 1 && items.size() == 1 &&
                           std::ranges::binary_search(job.suspects, items.front());
  job.suspects = items;
  job.record.suspect = true;
  Verdict verdict{.cause = Cause::kCrashed, .failure = crash.failure};
  if (!solo || crash.fault == EngineDied::Fault::kCrowding) {
    Explain(job, verdict);
    return solo ? Retry(job, kCrowdedBackoff) : Enqueue(job);
  }

  const uint32_t strikes = ++job.record.strikes;
  const bool caught = item_caught || !job.policy.wide;
  const bool guilty = caught ? crash.fault == EngineDied::Fault::kOwn || strikes >= kMaxStrikes
                             : strikes > kMaxStrikes;
  if (!guilty) {
    Explain(job, verdict);
    return Enqueue(job);
  }
  job.record.strikes = 0;
  if (item_caught) verdict.item = items.front();
  Sentence(job, std::move(verdict));
}

// From outside any engine. Applies the job's retries and tolerance to a verdict on it or its item.
void Scheduler::Sentence(Job& job, Verdict verdict) {
  const Policy& policy = job.policy;
  const bool retryable = (verdict.cause == Cause::kCrashed && policy.retry_crashes) ||
                         (verdict.cause == Cause::kTimedOut && policy.retry_timeouts);
  if (!policy.wide) {
    if (retryable && job.record.retries_spent < policy.retries) {
      Explain(job, verdict);
      return Retry(job, ++job.record.retries_spent);
    }
  } else if (verdict.item) {
    uint32_t& spent = job.item_retries[*verdict.item];
    if (retryable && spent < policy.retries) {
      Explain(job, verdict);
      return Retry(job, ++spent);
    }
    if (policy.tolerant) {
      Explain(job, verdict);
      job.item_retries.erase(*verdict.item);
      std::erase(job.suspects, *verdict.item);
      actions_.emplace_back(Condemn{.job = job.id, .verdict = std::move(verdict)});
      return Enqueue(job);
    }
  }
  Conclude(job, std::move(verdict));
}

}  // namespace treadle::scheduler
