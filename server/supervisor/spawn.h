// Starts an engine's process, as server/wire/launch.h describes.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/posix/fd.h"

namespace treadle::supervisor {

struct Launch {
  // The words before the arguments. The first is looked for on PATH.
  std::vector<std::string> command;
  size_t workers = 1;
  bool gil = false;
  std::filesystem::path blob_folder;
  std::filesystem::path scratch_folder;
  std::string local_socket;
  uint64_t table_bytes = 0;
  uint64_t memory_limit = 0;
  double checkpoint_seconds = 0;
  double spin_seconds = 0;
  size_t cores = 1;
  uint64_t max_input_bytes = 0;
  double stop_grace_seconds = 0;
  std::vector<std::string> kind;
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
