// What each runtime's engines have said of their Python. Any thread may call any method.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/concurrent/mutex.h"
#include "server/scheduler/job.h"
#include "treadle/v1/service.pb.h"

namespace treadle::coordinator {

class Runtimes {
 public:
  struct Failure {
    std::string runtime;
    std::string cause;
  };

  void OnStart(scheduler::EngineId engine, const std::string& runtime);
  void OnReady(scheduler::EngineId engine, v1::Environment environment);
  // `cause` is empty unless the engine was at fault.
  void OnExit(scheduler::EngineId engine, const std::string& cause);

  // Whether every runtime that has been started has had an engine that was ready.
  bool complete() const;
  // Set if a runtime's engine failed before any of them had been ready.
  std::optional<Failure> failure() const;
  // The threads' comes first. It has only a version until an engine has started for them.
  std::vector<v1::Environment> Latest() const;

 private:
  mutable concurrent::Mutex mutex_;
  std::map<scheduler::EngineId, std::string> starting_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::optional<v1::Environment>> by_runtime_ ABSL_GUARDED_BY(mutex_);
  std::optional<Failure> failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treadle::coordinator
