#include "server/posix/shortage.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "absl/strings/str_cat.h"
#include "server/posix/descriptor.h"

namespace treadle::posix {
namespace {

// close_range(2), which older headers lack.
constexpr int kCloseRange = 436;
constexpr unsigned kUnshareTable = 2;

rlim_t DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

}  // namespace

bool MayKeep(int fd, Use use) {
  return fd >= 0 && static_cast<rlim_t>(fd) * 16 < DescriptorLimit() * static_cast<rlim_t>(use);
}

bool MayOpen(Use use) { return MayKeep(Fd(eventfd(0, EFD_CLOEXEC)).get(), use); }

bool IsNearLimit() { return fcntl(static_cast<int>(DescriptorLimit() / 8 * 7), F_GETFD) >= 0; }

absl::Status NoDescriptorError() {
  return absl::ResourceExhaustedError(
      absl::StrCat("the daemon has no file descriptor to spare, of its ", DescriptorLimit(),
                   "; close some clients, or raise its limit (ulimit -n, or LimitNOFILE=)"));
}

absl::Status DespiteShortage(absl::FunctionRef<absl::Status()> work) {
  absl::Status status = work();
  if (status.ok() || !status.message().ends_with(absl::ErrnoToStatus(EMFILE, "").message())) {
    return status;
  }
  std::thread([&] {
    if (syscall(kCloseRange, STDERR_FILENO + 1, ~0U, kUnshareTable) == 0) status = work();
  }).join();
  return status;
}

}  // namespace treadle::posix
