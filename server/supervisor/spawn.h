// Starts an engine's process, as server/wire/launch.h describes.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/posix/fd.h"
#include "treadle/internal/launch.pb.h"

namespace treadle::supervisor {

struct Launch {
  // The first word is looked for on PATH.
  std::vector<std::string> command;
  bool gil = false;
  internal::EngineConfig config;
};

// The daemon's ends of an engine's descriptors.
struct Spawned {
  pid_t pid = 0;
  posix::Fd exited;  // Readable once it has.
  posix::Fd socket;
  posix::Fd page;
  posix::Fd crash_output;
  posix::Fd output;  // Its descriptors 1 and 2.
};

// The engine ends when the calling *thread* does, so call it from one that lasts.
absl::StatusOr<Spawned> Spawn(const Launch& launch);

}  // namespace treadle::supervisor
