#include "server/supervisor/supervisor.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "server/wire/launch.h"

namespace treadle::supervisor {

using Fault = EngineProcess::Fault;

// The seconds between checks are those in which jobs could use up the room under the memory limit.
constexpr double kFastestGrowth = 16e9;  // Bytes a second.
constexpr double kShortestInterval = 0.01;
constexpr double kLongestInterval = 0.2;

Supervisor::Supervisor(Options options, std::function<AdoptBlobs()> make_adopter,
                       activity::Recorder& recorder)
    : options_(std::move(options)), make_adopter_(std::move(make_adopter)), recorder_(recorder) {
  monitor_ = std::jthread([this] {
    double interval = kShortestInterval;
    while (!lifetime_.Wait(concurrent::Clock::now() + concurrent::Seconds(interval))) {
      const concurrent::MutexLock lock(mutex_);
      double room = static_cast<double>(options_.memory_limit);
      for (auto& [id, engine] : engines_) {
        Check(id, engine, interval);
        room -= static_cast<double>(engine.bytes);
      }
      if (options_.memory_limit == 0) room = INFINITY;
      if (room < 0) EnforceMemoryLimit();
      interval = std::clamp(room / kFastestGrowth, kShortestInterval, kLongestInterval);
    }
  });
  remover_ = std::jthread([this] {
    std::error_code ignored;  // The next daemon removes what is left.
    while (const auto folder = unused_folders_.Receive())
      std::filesystem::remove_all(*folder, ignored);
  });
}

Supervisor::~Supervisor() {
  unused_folders_.Close();
  lifetime_.Cancel();
  events_.Close();
}

absl::Status Supervisor::Start(EngineId id, const std::string& runtime) {
  Launch launch = options_.launches.at(IsClientsRuntime(runtime) ? wire::kClientRuntime : runtime);
  if (IsClientsRuntime(runtime)) {
    const std::vector<std::string> python = CommandOf(runtime);
    launch.command.insert(launch.command.begin(), python.begin(), python.end());
  }
  auto process = EngineProcess::Start(id, std::move(launch), make_adopter_(), events_);
  if (!process.ok()) return process.status();
  recorder_.Watch(id, (*process)->pid(), (*process)->page());
  const concurrent::MutexLock lock(mutex_);
  engines_[id].process = *std::move(process);
  return absl::OkStatus();
}

void Supervisor::Send(EngineId id, internal::Orders&& orders) {
  recorder_.Wake();
  const concurrent::MutexLock lock(mutex_);
  if (engines_.contains(id)) engines_[id].process->Send(orders);
}

void Supervisor::Kill(EngineId id) {
  const concurrent::MutexLock lock(mutex_);
  if (!engines_.contains(id)) return;
  if (!engines_[id].process->AskToExit()) return engines_[id].process->Kill();
  engines_[id].kill_at = concurrent::Clock::now() + concurrent::Seconds(options_.exit_seconds);
}

void Supervisor::RemoveSharedScratch(scheduler::JobId job, uint64_t fence) {
  const std::filesystem::path scratch = options_.launches.at("").config.scratch_folder();
  unused_folders_.Send(scratch / wire::SharedScratchName(job, fence));
}

void Supervisor::Forget(EngineId id) {
  recorder_.Forget(id);
  const concurrent::MutexLock lock(mutex_);
  engines_.erase(id);
}

void Supervisor::Check(EngineId id, Watched& engine, double interval_seconds) {
  if (concurrent::Clock::now() >= engine.kill_at) engine.process->Kill();
  engine.bytes = engine.process->killed() ? 0 : engine.process->PrivateBytes();
  if (engine.bytes > options_.recycle_size && !engine.reported_bloated) {
    engine.reported_bloated = events_.TrySend({.engine = id, .what = Bloated{}});
  }

  // Looked for here, because an item that never leaves C can freeze every thread of its engine.
  const auto grace = concurrent::Seconds(std::max(options_.stop_grace_seconds, 0.1));
  for (auto& item : engine.process->ItemsDueBefore(concurrent::Clock::now() - grace)) {
    item.frozen = engine.silent_seconds > 0.3;
    if (!events_.TrySend({.engine = id, .what = item})) break;
  }

  const uint64_t heartbeat = engine.process->heartbeat();
  const bool silent = std::exchange(engine.heartbeat, heartbeat) == heartbeat;
  engine.silent_seconds = silent ? engine.silent_seconds + interval_seconds : 0;
  if (engine.silent_seconds > options_.heartbeat_timeout_seconds) {
    engine.process->Kill(absl::StrCat("was stuck: it sent no heartbeat for ",
                                      options_.heartbeat_timeout_seconds, " s"));
  }
}

void Supervisor::EnforceMemoryLimit() {
  const std::string cause =
      absl::StrCat("overran the memory limit of ", options_.memory_limit >> 20, " MiB");
  // Up to here an engine is no more than its interpreter.
  constexpr uint64_t kFreshBytes = uint64_t{32} << 20;

  std::vector<const Watched*> grown;  // Youngest first.
  for (const auto& [id, engine] : engines_ | std::views::reverse) {
    if (engine.bytes > options_.memory_limit) return engine.process->Kill(cause);
    if (engine.bytes > kFreshBytes) grown.push_back(&engine);
  }
  for (const Watched* engine : grown) {
    if (engine->process->Idle()) return engine->process->Kill(cause, Fault::kCrowding);
  }
  // If several are to blame, sparing the oldest means that one of them always finishes. One by
  // itself goes on until it alone is past the limit.
  if (grown.size() > 1) grown.front()->process->Kill(cause, Fault::kCrowding);
}

}  // namespace treadle::supervisor
