#include "server/engine/core/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>

#include "absl/status/status_macros.h"
#include "server/engine/core/payloads.h"
#include "server/posix/fd.h"
#include "server/posix/random.h"
#include "server/posix/shortage.h"

namespace treadle::engine {
namespace {

constexpr std::string_view kCannotSpill = "cannot spill to the daemon's disk";

}  // namespace

std::filesystem::path NewScratchPath(const Job& job) {
  return job.UseScratchFolder() / (wire::kResultBlobPrefix + posix::RandomHex(16));
}

void WriteAt(const Job& job, const std::filesystem::path& path, uint64_t offset,
             std::string_view bytes) {
  WriteOnCredit(job, bytes.size(), [&]() -> absl::Status {
    const py::gil_scoped_release detached;
    std::error_code error;
    std::filesystem::create_directories(path.parent_path(), error);
    if (error) return absl::ErrnoToStatus(error.value(), kCannotSpill);
    return posix::DespiteShortage([&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const posix::Fd file, posix::Open(path, O_WRONLY | O_CREAT));
      // A try that found the disk full may have written a part.
      const bool written = lseek(file.get(), static_cast<off_t>(offset), SEEK_SET) >= 0 &&
                           posix::WriteAll(file.get(), bytes).ok();
      return written ? absl::OkStatus() : posix::LastError(kCannotSpill);
    });
  });
}

uint64_t ScratchFile::Append(std::string_view bytes) {
  const std::shared_ptr<const Job> job = job_.lock();
  if (job == nullptr) RaiseIfError(absl::FailedPreconditionError("the file's job has ended"));
  const uint64_t offset = size_.fetch_add(bytes.size());
  WriteAt(*job, path_, offset, bytes);
  return offset;
}

py::bytes ScratchFile::Read(uint64_t offset, uint64_t size) const {
  return ReadAt(path_, offset, size);
}

void ScratchFile::Remove() {
  if (size_ > 0 && !is_shared_) unlink(path_.c_str());
}

}  // namespace treadle::engine
