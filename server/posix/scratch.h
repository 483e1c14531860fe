// Scratch folders, on disks that may allow no programs to run.
#pragma once

#include <filesystem>

namespace treadle::posix {

// If `scratch`, which need not exist yet, is on a disk that is mounted noexec, gives it a link
// named "executable" to a new private folder on one that is not. Does nothing if there is none.
void LinkExecutableFolder(const std::filesystem::path& scratch);
// Removes the folder to which that link leads, if there is one.
void RemoveExecutableFolder(const std::filesystem::path& scratch);

}  // namespace treadle::posix
