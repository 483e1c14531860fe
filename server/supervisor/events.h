// What the supervisor tells of its engines.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "server/concurrent/channel.h"
#include "server/scheduler/events.h"
#include "treadle/internal/engine.pb.h"

namespace treadle::supervisor {

using scheduler::EngineId;

// The engine has grown past the size at which it should be replaced.
struct Bloated {};

// The engine and its process group are gone, and all its reports have been delivered.
struct Exit {
  std::vector<scheduler::EngineDied::Activity> activities;
  scheduler::EngineDied::Fault fault = scheduler::EngineDied::Fault::kOwn;
  // Completes "the engine ...". Empty if it was killed on request.
  std::string cause;
  // Python's stack, if it had time to write one.
  std::string stack;
  bool launched = true;
};

struct EngineEvent {
  EngineId engine = 0;
  std::variant<internal::Reports, Bloated, scheduler::Overdue, Exit> what;
};

using EventChannel = concurrent::Channel<EngineEvent>;

}  // namespace treadle::supervisor
