#include "server/coordinator/runtimes.h"

#include <algorithm>

namespace treadle::coordinator {

void Runtimes::OnStart(scheduler::EngineId engine, const std::string& runtime) {
  const concurrent::MutexLock lock(mutex_);
  starting_[engine] = runtime;
  by_runtime_.try_emplace(runtime);
}

void Runtimes::OnReady(scheduler::EngineId engine, v1::Environment environment) {
  const concurrent::MutexLock lock(mutex_);
  const auto started = starting_.extract(engine);
  if (started.empty()) return;
  environment.set_runtime(started.mapped());
  by_runtime_[started.mapped()] = std::move(environment);
}

void Runtimes::OnExit(scheduler::EngineId engine, const std::string& cause) {
  const concurrent::MutexLock lock(mutex_);
  const auto started = starting_.extract(engine);
  if (started.empty() || cause.empty() || by_runtime_[started.mapped()] || failure_) return;
  failure_ = {.runtime = started.mapped(), .cause = cause};
}

bool Runtimes::complete() const {
  const concurrent::MutexLock lock(mutex_);
  return std::ranges::all_of(by_runtime_, [](const auto& it) { return it.second.has_value(); });
}

std::optional<Runtimes::Failure> Runtimes::failure() const {
  const concurrent::MutexLock lock(mutex_);
  return failure_;
}

std::vector<v1::Environment> Runtimes::Latest() const {
  const concurrent::MutexLock lock(mutex_);
  std::vector<v1::Environment> latest(1);
  latest.front().set_python_version("3.14");
  for (const auto& [runtime, environment] : by_runtime_) {
    if (environment) (runtime.empty() ? latest.front() : latest.emplace_back()) = *environment;
  }
  return latest;
}

}  // namespace treadle::coordinator
