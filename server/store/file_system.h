// The operations on which durability rests, behind one interface, so that a test can fail a write
// or forget what was never synced. Any thread may call them.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace treadle::store {

class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual absl::Status Write(int fd, std::string_view bytes);
  // Makes a file's contents, or a folder's entries, survive a power cut.
  virtual absl::Status Sync(const std::filesystem::path& path);
  // The name of the VFS through which SQLite does the same.
  virtual const char* SqliteVfs();
};

}  // namespace treadle::store
