// The scheduler's worker processes. An environment has up to one for each slot. A call goes to one
// that is about to be free, a lane's job to the one that it names, and a map or a MapReduce to all.
#include <algorithm>
#include <tuple>

#include "server/scheduler/scheduler.h"

namespace treadle::scheduler {
namespace {

using Cause = Outcome::Cause;

// A process gets as many calls ahead of time as it has finished in such a period.
constexpr auto kPacePeriod = std::chrono::milliseconds(10);
constexpr size_t kMostCallsAhead = 256;

}  // namespace

void Scheduler::Pace::Count(Time now) {
  if (now >= since + kPacePeriod) {
    calls_before = now < since + (2 * kPacePeriod) ? calls : 0;
    calls = 0;
    since = now;
  }
  ++calls;
}

size_t Scheduler::Pace::Window(Time now) const {
  if (now >= since + (2 * kPacePeriod)) return 1;
  return std::clamp<size_t>(std::max(calls, calls_before), 1, kMostCallsAhead);
}

void Scheduler::On(const Stalled& event) {
  const auto found = engines_.find(event.engine);
  if (found != engines_.end()) found->second.stalled = event.stalled;
}

void Scheduler::DispatchToProcesses(Pools::iterator place) {
  Pool& pool = place->second;
  RecallFromStalled(pool);
  while (true) {
    const EngineId for_call = ProcessForCall(pool);
    const std::optional<JobId> id = pool.backlog.Take(/*with_calls=*/for_call != 0);
    if (!id) break;
    Job& job = jobs_.at(*id);
    EngineId engine = for_call;
    if (job.policy.open_ended) {
      engine = ProcessAt(place, job.policy.process % pool.engines.size());
    } else if (job.policy.has_items) {
      const auto load = [this](EngineId it) {
        if (it == 0) return std::tuple(2, size_t{0});
        return std::tuple(engines_.at(it).ready ? 0 : 1, engines_.at(it).jobs.size());
      };
      engine = *std::ranges::min_element(pool.engines, {}, load);
    }
    if (engine != 0) {
      DispatchTo(job, engine);
    } else {
      pool.backlog.Release(job.entry());
      job.phase = Phase::kBackingOff;
      SetDeadline(job, runtimes_.at(place->first.runtime).launch_at);
    }
  }
  AddProcesses(place, /*starting=*/pool.backlog.CountCalls());
}

// Starts one if there is none. Zero if that cannot be done now.
EngineId Scheduler::ProcessAt(Pools::iterator pool, size_t place) {
  EngineId& engine = pool->second.engines.at(place);
  if (engine == 0 && CanObtain(pool->first)) engine = Obtain(pool->first, Role::kShared);
  return engine;
}

// Zero if the call had better wait. It never waits for an engine that is still starting, since
// another may be free sooner.
EngineId Scheduler::ProcessForCall(const Pool& pool) const {
  const auto rank = [](const Engine& it) { return std::pair(it.calls, it.jobs.size()); };
  EngineId best = 0;
  EngineId stalled = 0;
  bool are_all_stalled = true;
  for (const EngineId id : pool.engines) {
    const Engine* engine = id != 0 ? &engines_.at(id) : nullptr;
    if (engine != nullptr && engine->stalled) {
      if (engine->calls == 0) stalled = id;
      continue;
    }
    are_all_stalled = false;
    if (engine == nullptr || !engine->ready || engine->calls >= engine->pace.Window(now_)) continue;
    if (best == 0 || rank(*engine) < rank(engines_.at(best))) best = id;
  }
  // A process that goes from one long item to the next takes up only a call that it has already.
  return are_all_stalled ? stalled : best;
}

// Fills empty places until so many processes are starting.
void Scheduler::AddProcesses(Pools::iterator pool, size_t starting) {
  const std::vector<EngineId>& engines = pool->second.engines;
  size_t count = std::ranges::count_if(
      engines, [this](EngineId it) { return it != 0 && !engines_.at(it).ready; });
  for (size_t place = 0; place < engines.size() && count < starting; ++place) {
    if (engines[place] == 0 && ProcessAt(pool, place) != 0) ++count;
  }
}

void Scheduler::RecallFromStalled(const Pool& pool) {
  const auto is_stalled = [this](EngineId it) { return it != 0 && engines_.at(it).stalled; };
  const bool are_all_stalled = std::ranges::all_of(pool.engines, is_stalled);
  for (const EngineId id : pool.engines) {
    if (!is_stalled(id) || engines_.at(id).calls <= (are_all_stalled ? 1U : 0U)) continue;
    for (const auto& [job, assignment] : engines_.at(id).jobs) {
      if (assignment.is_call) RecallFrom(id, jobs_.at(job));
    }
  }
}

// How many engines it may be in at once.
uint32_t Scheduler::WidthOf(const Job& job) const {
  if (!job.pool->first.in_processes || !job.policy.has_items || job.policy.open_ended) return 1;
  return std::min<size_t>(options_.workers, job.policy.most_processes);
}

void Scheduler::AddMembers(Job& job) {
  const bool is_held = !job.record.running && BacklogOf(job).paused().contains(job.policy.queue);
  if (job.phase == Phase::kStopping || job.spread->is_done || job.not_before > now_ || is_held) {
    return;
  }
  const auto missing = [&] { return WidthOf(job) - job.engines.size(); };
  if (job.traits.exclusive) {
    while (missing() > 0 && CanObtain(job.pool->first)) {
      DispatchTo(job, Obtain(job.pool->first, Role::kExclusive));
    }
    return;
  }
  // A pool that has had to make way for another gets processes only to finish what is begun.
  if (!job.pool->second.has_engines() && job.spread->lost.empty()) return;
  for (const bool only_idle : {true, false}) {
    for (const EngineId id : job.pool->second.engines) {
      if (id == 0 || missing() == 0) continue;
      const Engine& engine = engines_.at(id);
      // The job could not end before an engine that is still starting had answered.
      if (engine.ready && !engine.jobs.contains(job.id) && (!only_idle || engine.jobs.empty())) {
        DispatchTo(job, id);
      }
    }
  }
  AddProcesses(job.pool, /*starting=*/missing());
}

// The engine has left the job, perhaps with items that it had claimed.
void Scheduler::LoseMember(Job& job, EngineId engine) {
  if (!job.spread) return;
  job.spread->lost.push_back(engine);
  job.spread->is_done = false;
}

// A member ends by itself only once all the job's work is done, as far as it knows.
void Scheduler::EndMember(Job& job, Ended& event, const Assignment& assignment) {
  using How = Ended::How;
  Spread& spread = *job.spread;
  const bool has_failed = event.how == How::kFailed || event.how == How::kFailedRetryably;
  const bool is_lost = has_failed || (event.how == How::kStopped && assignment.started);
  if (is_lost) LoseMember(job, event.attempt.engine);
  if (event.how == How::kSucceeded && assignment.lost == spread.lost.size()) {
    spread.is_done = true;
    for (const EngineId engine : job.engines) RecallFrom(engine, job);
  }
  const bool is_last = job.engines.empty();
  if (job.phase == Phase::kStopping) {
    if (!is_last) return;
    // Work that finished as its time ran out is kept.
    if (!spread.is_done || job.outcome.cause != Cause::kTimedOut || job.outcome.item) {
      return ApplyRetryPolicy(job, std::move(job.outcome));
    }
  }
  if (has_failed) return Fail(job, {.cause = Cause::kFailed, .failure = std::move(event.failure)});
  if (is_last && spread.is_done) return Complete(job, {.cause = Cause::kSucceeded});
  if (event.how == How::kPostponed) return RunAgain(job, kPostponedBackoff);
  if (is_last || is_lost) RunAgain(job);
}

}  // namespace treadle::scheduler
