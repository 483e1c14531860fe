#include "server/store/file_system.h"

#include <fcntl.h>
#include <unistd.h>

#include "server/posix/fd.h"
#include "server/posix/shortage.h"
#include "server/store/log_vfs.h"

namespace treadle::store {

absl::Status FileSystem::Write(int fd, std::string_view bytes) {
  return posix::WriteAll(fd, bytes);
}

absl::Status FileSystem::Sync(const std::filesystem::path& path) {
  return posix::DespiteShortage([&] {
    const absl::StatusOr<posix::Fd> fd = posix::Open(path, O_RDONLY);
    if (!fd.ok()) return fd.status();
    return fsync(fd->get()) == 0 ? absl::OkStatus() : posix::LastError(path.native());
  });
}

const char* FileSystem::SqliteVfs() { return LogVfs(); }

}  // namespace treadle::store
