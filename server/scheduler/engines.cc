// The scheduler's engines: one that jobs share, and one for each job that must run alone.
#include <algorithm>

#include "server/scheduler/scheduler.h"

namespace treadle::scheduler {

void Scheduler::On(const ShutdownRequested& event) {
  stopping_ = true;
  for (const auto& [id, engine] : engines_) Retire(id, now_ + event.grace);
}

void Scheduler::On(const EngineReady& event) {
  const auto found = engines_.find(event.engine);
  if (found == engines_.end()) return;
  found->second.ready = true;
  failed_launches_ = 0;
  for (const JobId id : found->second.jobs) {
    Job& job = jobs_.at(id);
    if (job.phase == Phase::kStopping) SetDeadline(job, now_ + options_.stop_grace);
  }
}

void Scheduler::On(const EngineWorn& event) {
  if (event.engine == shared_engine_) Retire(event.engine, Time::max());
}

EngineId Scheduler::Launch(bool solo) {
  engines_[++last_engine_].solo = solo;
  actions_.emplace_back(StartEngine{last_engine_});
  return last_engine_;
}

void Scheduler::Retire(EngineId id, Time kill_at) {
  Engine& engine = engines_.at(id);
  engine.kill_at = std::min(engine.kill_at, kill_at);
  if (std::exchange(engine.retired, true)) return;
  if (shared_engine_ == id) shared_engine_ = 0;
  for (const JobId job : engine.jobs) {
    if (jobs_.at(job).phase == Phase::kHanded) {
      actions_.emplace_back(Recall{.engine = id, .job = job});
    }
  }
}

// Takes back a job that will not stop. Only the end of its engine can stop it now.
void Scheduler::Abandon(Job& job) {
  const EngineId engine = job.engine;
  TakeBack(job);
  Retire(engine, now_ + options_.bystander_grace);
}

void Scheduler::KillSpentEngines() {
  for (auto& [id, engine] : engines_) {
    const bool spent = (engine.solo || engine.retired) && engine.jobs.empty();
    if (engine.killed || !(spent || engine.kill_at <= now_)) continue;
    engine.killed = true;
    actions_.emplace_back(KillEngine{id});
  }
}

// Whether engines that are finishing their jobs at leisure hold more than all the workers' worth.
bool Scheduler::Overcommitted() const {
  size_t busy = 0;
  for (const auto& [id, engine] : engines_) {
    if (engine.retired && engine.kill_at == Time::max()) {
      busy += std::min(engine.jobs.size(), options_.workers);
    }
  }
  return busy > options_.workers;
}

void Scheduler::HandOut() {
  if (stopping_) return;
  if (now_ >= launch_at_) {
    if (shared_engine_ == 0 && !Overcommitted()) shared_engine_ = Launch(/*solo=*/false);
    for (const Backlog::Kind kind : {Backlog::kSuspect, Backlog::kIsolated}) {
      while (const auto job = backlog_.Take(kind)) Hand(jobs_.at(*job), Launch(/*solo=*/true));
    }
  }
  if (shared_engine_ == 0) return;
  // Oldest first, since the engine keeps the order of arrival among equals.
  std::vector<JobId> taken;
  for (const Backlog::Kind kind : {Backlog::kCall, Backlog::kWide}) {
    while (const auto job = backlog_.Take(kind)) taken.push_back(*job);
  }
  std::ranges::sort(taken, {}, [this](JobId id) {
    return std::pair(-int64_t{jobs_.at(id).policy.priority}, id);
  });
  for (const JobId id : taken) Hand(jobs_.at(id), shared_engine_);
}

}  // namespace treadle::scheduler
