// How a daemon starts an engine: as `PYTHON lib/treadle`, or as treadle-engine, with no arguments,
// in a process group of its own, and with these descriptors open.
#pragma once

#include <cstddef>

namespace treadle::wire {

inline constexpr int kSocketFd = 3;       // Frames of Orders in, and of Reports out.
inline constexpr int kPageFd = 4;         // The Page.
inline constexpr int kCrashOutputFd = 5;  // Its stack on a fatal signal, or why it cannot start.
inline constexpr int kConfigFd = 6;       // A file that holds its internal::EngineConfig.

// An engine writes larger results to blobs, whose ids are random and start with kResultBlobPrefix.
inline constexpr size_t kMaxEmbeddedResult = size_t{64} << 10;
inline constexpr char kResultBlobPrefix = 'r';

}  // namespace treadle::wire
