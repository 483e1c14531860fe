// How a daemon starts an engine: as `PYTHON lib/treadle`, or as treadle-engine, with no arguments,
// in a process group of its own, and with these descriptors open.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace treadle::wire {

inline constexpr int kSocketFd = 3;       // Frames of Orders in, and of Reports out.
inline constexpr int kPageFd = 4;         // The Page.
inline constexpr int kCrashOutputFd = 5;  // Its stack on a fatal signal, or why it cannot start.
inline constexpr int kConfigFd = 6;       // A file that holds its internal::EngineConfig.

// The argument that makes a Python a worker process.
inline constexpr char kProcessFlag[] = "--worker-process";

// The runtimes that no flag names. That of registered functions is one to itself, so no other job
// can reach or shadow their modules; and no client can spell it.
inline constexpr char kThreadsRuntime[] = "threads";
inline constexpr char kClientRuntime[] = "client";
inline constexpr char kRegisteredRuntime[] = "@registered";

// `runtime` is as in a stored job, where that of the threads is empty.
inline bool IsInProcesses(std::string_view runtime) {
  return !runtime.empty() && runtime != kRegisteredRuntime;
}

// The folder, beside those of the engines, in which the members of an attempt share files.
inline std::string SharedScratchName(uint64_t job, uint64_t fence) {
  return "job-" + std::to_string(job) + "-" + std::to_string(fence);
}

// An engine writes larger results to blobs, whose ids are random and start with kResultBlobPrefix.
inline constexpr size_t kMaxEmbeddedResult = size_t{64} << 10;
inline constexpr char kResultBlobPrefix = 'r';

}  // namespace treadle::wire
