// The scheduler's engines: those that the jobs of each environment share, those of a job that must
// run alone, and a spare for each runtime, which becomes the next of either.
#include <algorithm>
#include <ranges>

#include "server/scheduler/scheduler.h"

namespace treadle::scheduler {
namespace {

// A new spare starts this long after the last was taken, so as not to slow that one's first job.
constexpr auto kSpareDelay = std::chrono::milliseconds(100);
// While environments wait for an engine and none is idle, one engine is drained in each such time.
constexpr auto kEvictionInterval = std::chrono::seconds(2);
// Engines whose jobs wait are beside every other cap, until there are this many of any kind.
constexpr size_t kMostEngines = 256;

}  // namespace

bool Scheduler::Pool::has_engines() const {
  return std::ranges::any_of(engines, [](EngineId it) { return it != 0; });
}

void Scheduler::On(const ShutdownRequested& event) {
  stopping_ = true;
  for (const auto& [id, engine] : engines_) Retire(id, now_ + event.grace);
}

void Scheduler::On(const EngineReady& event) {
  const auto found = engines_.find(event.engine);
  if (found == engines_.end()) return;
  found->second.ready = true;
  budget_.SetReady(event.engine);
  runtimes_.at(found->second.environment.runtime).failed_launches = 0;
  for (const auto& [id, assignment] : found->second.jobs) {
    Job& job = jobs_.at(id);
    if (job.phase == Phase::kStopping) SetDeadline(job, now_ + options_.stop_grace);
  }
}

void Scheduler::On(const RetireRequested& event) {
  const auto found = engines_.find(event.engine);
  if (found != engines_.end() && found->second.role == Role::kShared) {
    Retire(event.engine, Time::max());
  }
}

EngineId Scheduler::Launch(const std::string& runtime) {
  engines_[++last_engine_].environment.runtime = runtime;
  budget_.Open(last_engine_);
  actions_.emplace_back(StartEngine{.engine = last_engine_, .runtime = runtime});
  return last_engine_;
}

bool Scheduler::CanObtain(const Environment& environment) const {
  const Runtime& runtime = runtimes_.at(environment.runtime);
  return runtime.spare != 0 || now_ >= runtime.launch_at;
}

EngineId Scheduler::Obtain(const Environment& environment, Role role) {
  Runtime& runtime = runtimes_.at(environment.runtime);
  const EngineId id =
      runtime.spare != 0 ? std::exchange(runtime.spare, 0) : Launch(environment.runtime);
  runtime.spare_at = now_ + kSpareDelay;
  Engine& engine = engines_.at(id);
  engine.environment = environment;
  engine.role = role;
  engine.last_used = now_;
  if (environment.in_processes) budget_.LimitToOne(id);
  return id;
}

// It is no longer anybody's spare or shared engine.
void Scheduler::Unlist(EngineId id) {
  const Environment& environment = engines_.at(id).environment;
  if (EngineId& spare = runtimes_.at(environment.runtime).spare; spare == id) spare = 0;
  const auto pool = pools_.find(environment);
  if (pool != pools_.end()) std::ranges::replace(pool->second.engines, id, EngineId{0});
}

void Scheduler::Retire(EngineId id, Time kill_at) {
  Engine& engine = engines_.at(id);
  engine.kill_at = std::min(engine.kill_at, kill_at);
  if (std::exchange(engine.retired, true)) return;
  Unlist(id);
  for (const auto& [job, assignment] : engine.jobs) RecallFrom(id, jobs_.at(job));
}

void Scheduler::RetireAll(const Pool& pool) {
  for (const EngineId id : std::vector(pool.engines)) {
    if (id != 0) Retire(id, Time::max());
  }
}

// Takes back a job that will not stop. Only the end of its engine can stop it now.
void Scheduler::Abandon(Job& job, EngineId engine) {
  TakeBack(job, engine);
  LoseMember(job, engine);
  budget_.WriteOff(engine);
  Retire(engine, now_ + options_.bystander_grace);
}

Time Scheduler::EndOf(const Engine& engine) const {
  if (!engine.jobs.empty() || (engine.role == Role::kSpare && !engine.retired))
    return engine.kill_at;
  if (engine.retired || engine.role == Role::kExclusive) return Time::min();
  // One that is still starting may be what a waiting job is for.
  if (!engine.ready && engine.environment.in_processes) return Time::max();
  return engine.last_used + options_.engine_idle;
}

void Scheduler::KillUnusedEngines() {
  for (auto& [id, engine] : engines_) {
    if (engine.killed || EndOf(engine) > now_) continue;
    engine.killed = true;
    Unlist(id);
    actions_.emplace_back(KillEngine{id});
  }
}

// Returns whether another environment may have engines, having retired idle ones if need be.
bool Scheduler::MakeRoomForEngine() {
  size_t serving = 0;
  const Pool* idlest = nullptr;
  Time idlest_since = Time::max();
  for (const auto& [environment, pool] : pools_) {
    if (!pool.has_engines()) continue;
    ++serving;
    Time since = pool.backlog.TopPriority() ? Time::max() : Time::min();
    for (const EngineId id : pool.engines) {
      if (id == 0) continue;
      // A process gets its jobs only once it is ready.
      const Engine& engine = engines_.at(id);
      const bool is_idle = engine.jobs.empty() && (engine.ready || !environment.in_processes);
      since = std::max(since, is_idle ? engine.last_used : Time::max());
    }
    if (since < idlest_since) std::tie(idlest, idlest_since) = std::pair(&pool, since);
  }
  const size_t draining = Draining();
  if (serving + (draining - std::min(draining, options_.workers)) < options_.max_engines)
    return true;
  if (idlest == nullptr) return false;
  RetireAll(*idlest);
  return MakeRoomForEngine();
}

// Shared engines that are only finishing their jobs. As many as there are slots are beside the cap.
size_t Scheduler::Draining() const {
  const auto holds_engine = [&](JobId id) {
    return !jobs_.at(id).awaiting || !HasEnginesToSpare();
  };
  return std::ranges::count_if(engines_, [&](const auto& it) {
    const Engine& engine = it.second;
    return engine.role == Role::kShared && engine.retired && !engine.killed &&
           std::ranges::any_of(std::views::keys(engine.jobs), holds_engine);
  });
}

bool Scheduler::HasEnginesToSpare() const { return engines_.size() < kMostEngines; }

// Gives engines to the environments that have jobs for one: by priority, then in their order of
// asking.
void Scheduler::AssignEngines() {
  std::map<std::pair<int64_t, uint64_t>, Pools::iterator> waiting;
  for (auto it = pools_.begin(); it != pools_.end(); ++it) {
    Pool& pool = it->second;
    const std::optional<int> priority =
        pool.has_engines() ? std::nullopt : pool.backlog.TopPriority();
    if (!priority) {
      pool.ticket = 0;
    } else if (CanObtain(it->first) && pool.backlog.HasNested()) {
      // Even past the cap, since the engines that fill it may be waiting for this one.
      MakeRoomForEngine();
      pool.engines.front() = Obtain(it->first, Role::kShared);
      DispatchPool(it);
    } else if (CanObtain(it->first)) {
      if (pool.ticket == 0) pool.ticket = ++last_ticket_;
      waiting.emplace(std::pair(-int64_t{*priority}, pool.ticket), it);
    }
  }
  while (!waiting.empty() && MakeRoomForEngine()) {
    const Pools::iterator pool = waiting.extract(waiting.begin()).mapped();
    if (!CanObtain(pool->first)) continue;
    pool->second.engines.front() = Obtain(pool->first, Role::kShared);
    pool->second.ticket = 0;
    DispatchPool(pool);
  }

  if (waiting.empty()) {
    evict_at_ = Time::max();
  } else if (evict_at_ == Time::max()) {
    evict_at_ = now_ + kEvictionInterval;
  } else if (evict_at_ <= now_) {
    evict_at_ = now_ + kEvictionInterval;
    const auto oldest = std::ranges::find_if(engines_, [](const auto& it) {
      return it.second.role == Role::kShared && !it.second.retired && !it.second.killed;
    });
    if (oldest == engines_.end() || Draining() >= options_.workers) return;
    RetireAll(pools_.at(oldest->second.environment));
    AssignEngines();
  }
}

void Scheduler::DispatchPool(Pools::iterator place) {
  if (place->first.in_processes) return DispatchToProcesses(place);
  Pool& pool = place->second;
  // Oldest first, since the engine keeps the order of arrival among equals.
  std::vector<JobId> taken;
  while (const auto job = pool.backlog.Take()) taken.push_back(*job);
  std::ranges::sort(taken, {}, [this](JobId id) {
    return std::pair(-int64_t{jobs_.at(id).policy.priority}, id);
  });
  for (const JobId id : taken) DispatchTo(jobs_.at(id), pool.engines.front());
}

void Scheduler::DispatchWaitingJobs() {
  if (stopping_) return;
  while (const auto id = exclusive_backlog_.Take()) {
    Job& job = jobs_.at(*id);
    const Environment& environment = job.pool->first;
    if (CanObtain(environment)) {
      DispatchTo(job, Obtain(environment, Role::kExclusive));
      continue;
    }
    // It steps aside, so that a runtime that cannot start holds up no other's jobs.
    exclusive_backlog_.Release(job.entry());
    job.phase = Phase::kBackingOff;
    SetDeadline(job, runtimes_.at(environment.runtime).launch_at);
  }
  for (auto it = pools_.begin(); it != pools_.end(); ++it) {
    if (it->second.has_engines()) DispatchPool(it);
  }
  // Also beforehand, or a process that has just started for one would be taken to be idle.
  for (const JobId id : spread_) AddMembers(jobs_.at(id));
  AssignEngines();
  for (const JobId id : spread_) AddMembers(jobs_.at(id));
  std::erase_if(pools_,
                [](const auto& it) { return it.second.jobs == 0 && !it.second.has_engines(); });
  for (auto& [name, runtime] : runtimes_) {
    if (runtime.keeps_spare && runtime.spare == 0 &&
        now_ >= std::max(runtime.spare_at, runtime.launch_at)) {
      runtime.spare = Launch(name);
    }
  }
}

Time Scheduler::NextEngineDeadline() const {
  Time next = Time::max();
  const auto consider = [&](Time time) { next = time > now_ ? std::min(next, time) : next; };
  for (const auto& [id, engine] : engines_) {
    if (!engine.killed) consider(EndOf(engine));
  }
  for (const auto& [name, runtime] : runtimes_) {
    consider(runtime.launch_at);
    consider(runtime.spare_at);
  }
  for (const JobId id : spread_) consider(jobs_.at(id).not_before);
  consider(evict_at_);
  return next;
}

}  // namespace treadle::scheduler
