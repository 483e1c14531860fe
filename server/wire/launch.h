// How a daemon starts an engine:
//
//   PYTHON lib/treadle DAEMON_PID WORKERS BLOB_FOLDER SCRATCH_FOLDER LOCAL_SOCKET
//       TABLE_BYTES MEMORY_LIMIT CHECKPOINT_SECONDS SPIN_SECONDS CORES MAX_INPUT_BYTES
//       STOP_GRACE_SECONDS [KIND...]
//
// in a process group of its own, with these descriptors open. treadle-engine may stand for the
// first two words. LOCAL_SOCKET is the abstract name on which the daemon takes nested jobs.
// KIND is "runtime PYTHON", to have each worker's code run by a process of that Python; or
// "register MODULE...", to run those modules' functions by name, and nothing else.
#pragma once

#include <cstddef>

namespace treadle::wire {

inline constexpr int kSocketFd = 3;  // Frames of Orders in, and of Reports out.
inline constexpr int kPageFd = 4;    // The Page.
inline constexpr int kCrashOutputFd =
    5;  // For its stack on a fatal signal, or why it cannot start.

// An engine writes larger results to blobs, whose ids are random and start with kResultBlobPrefix.
inline constexpr size_t kMaxEmbeddedResult = size_t{64} << 10;
inline constexpr char kResultBlobPrefix = 'r';

}  // namespace treadle::wire
