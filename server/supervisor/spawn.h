// Starts an engine's process, as server/wire/launch.h describes.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/posix/fd.h"
#include "treadle/internal/launch.pb.h"
#include "treadle/v1/job.pb.h"

namespace treadle::supervisor {

struct Launch {
  // The first word is looked for on PATH.
  std::vector<std::string> command;
  bool gil = false;
  internal::EngineConfig config;
  // If there are any, the daemon's two descriptors that become its standard output and error.
  std::vector<int> output;
};

// The scheduler's name for a client's Python. No flag can spell one.
std::string RuntimeOf(const v1::ClientPython& python);
std::string RuntimeOf(const std::vector<std::string>& command);
bool IsClientsRuntime(std::string_view runtime);
// That Python's executable and flags.
std::vector<std::string> CommandOf(std::string_view runtime);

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
