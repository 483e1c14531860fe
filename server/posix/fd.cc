#include "server/posix/fd.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "server/posix/shortage.h"

namespace treadle::posix {

absl::Status LastError(std::string_view what) { return absl::ErrnoToStatus(errno, what); }

absl::StatusOr<Fd> Open(const std::filesystem::path& path, int flags) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (!fd.valid()) return LastError(path.native());
  return fd;
}

absl::Status WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (written < 0) return LastError("write");
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status ReadAt(int fd, uint64_t offset, std::span<char> buffer) {
  while (!buffer.empty()) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(pread(fd, buffer.data(), buffer.size(), static_cast<off_t>(offset)));
    if (got < 0) return LastError("read");
    if (got == 0) return absl::OutOfRangeError("the file ends too soon");
    buffer = buffer.subspan(got);
    offset += got;
  }
  return absl::OkStatus();
}

absl::Status ReadFileAt(const std::filesystem::path& path, uint64_t offset,
                        std::span<char> buffer) {
  return DespiteShortage([&] {
    const absl::StatusOr<Fd> file = Open(path, O_RDONLY);
    return file.ok() ? ReadAt(file->get(), offset, buffer) : file.status();
  });
}

absl::StatusOr<std::string> ReadToEnd(int fd) {
  std::string contents;
  std::array<char, 4096> buffer{};
  while (const ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()))) {
    if (got < 0) return LastError("read");
    contents.append(buffer.data(), got);
  }
  return contents;
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const absl::StatusOr<Fd> fd = Open(path, O_RDONLY);
  if (!fd.ok()) return fd.status();
  absl::StatusOr<std::string> contents = ReadToEnd(fd->get());
  if (!contents.ok()) return LastError(path.native());
  return contents;
}

absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view contents,
                         mode_t mode) {
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path(), error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot write " + path.native());
  std::string draft = path.native() + ".XXXXXX";
  const Fd file(mkostemp(draft.data(), O_CLOEXEC));
  if (file.valid() && WriteAll(file.get(), contents).ok() && fchmod(file.get(), mode) == 0 &&
      fsync(file.get()) == 0 && rename(draft.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status status = LastError("cannot write " + path.native());
  if (file.valid()) unlink(draft.c_str());
  return status;
}

Fd WatchProcess(pid_t pid) { return Fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))); }

}  // namespace treadle::posix
