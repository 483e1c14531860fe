// Copies a data folder, whether or not a daemon is using it.
#pragma once

#include <filesystem>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/store/file_system.h"

namespace treadle::store {

// Makes `target`, which must not exist, a data folder with the jobs and results of one moment. It
// appears whole, checked and synced, or not at all. Tokens and keys are left out. `is_stopped` is
// asked after each file, and makes it give up.
absl::Status BackUp(const std::filesystem::path& folder, const std::filesystem::path& target,
                    FileSystem& files, absl::FunctionRef<bool()> is_stopped);

}  // namespace treadle::store
