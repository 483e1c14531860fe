// Notices that code has written to the engine's copy of its bundle, where the write would be lost.
// Until the kernel first reports something, this runs no Python. Any attached thread may call it.
#pragma once

#include <cstdint>
#include <filesystem>

namespace treadle::engine {

// For treadle_engine.runners.bundle_copy, which calls them from one thread at a time.
void WatchFolder(const std::filesystem::path& folder);
// Whether anything may have happened in those folders since the last call.
bool TakeFolderEvents();

// Undoes any changes, and returns how often there have been some.
uint64_t CountBundleChanges();
// The same, but it leaves out what nobody has noticed yet, which saves a system call.
uint64_t CountKnownBundleChanges();
// Raises an error that names the files, if the count has risen above `before`.
void RefuseBundleChanges(uint64_t before);

}  // namespace treadle::engine
