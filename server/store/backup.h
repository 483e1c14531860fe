// Copies a data folder, whether or not a daemon is using it.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "server/store/file_system.h"

namespace treadle::store {

// Makes `target`, which must not exist, a data folder with the jobs and results of one moment. It
// appears whole, checked and synced, or not at all. Tokens and keys are left out.
absl::Status BackUp(const std::filesystem::path& folder, const std::filesystem::path& target,
                    FileSystem& files);

}  // namespace treadle::store
