// Whole reads and writes on descriptors.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/posix/descriptor.h"

namespace treadle::posix {

// The status for `errno`, with `what` in front. A full disk or quota is RESOURCE_EXHAUSTED.
absl::Status LastError(std::string_view what);

// open(2), always close-on-exec. A new file is private to its owner.
absl::StatusOr<Fd> Open(const std::filesystem::path& path, int flags);

absl::Status WriteAll(int fd, std::string_view bytes);
// Fills `buffer` from `offset`. Fails with OUT_OF_RANGE if the file ends first.
absl::Status ReadAt(int fd, uint64_t offset, std::span<char> buffer);
// The same from a file, even if the process has no descriptor left.
absl::Status ReadFileAt(const std::filesystem::path& path, uint64_t offset, std::span<char> buffer);
// Reads from the descriptor's position to the end.
absl::StatusOr<std::string> ReadToEnd(int fd);
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);
// Puts the file there whole or not at all, making its folder if need be.
absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view contents, mode_t mode);

// A descriptor that becomes readable when the process ends; not valid if it is gone already.
Fd WatchProcess(pid_t pid);

}  // namespace treadle::posix
