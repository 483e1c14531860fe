#include "server/activity/probe.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <mutex>

#include "absl/strings/str_cat.h"

namespace treadle::activity {
namespace {

constexpr uint64_t kMarks = wire::Page::Slot::kMarks;

// The start of a file of /proc, which is made afresh for each read.
using Line = std::array<char, 64>;

bool Read(const posix::Fd& file, Line& line) {
  line.fill('\0');
  return pread(file.get(), line.data(), line.size() - 1, 0) > 0;
}

void WarnOnce(std::string_view cause) {
  static std::once_flag once;
  std::call_once(once, [&] {
    spdlog::warn("cannot sample workers, so their long waits will show as running: {}", cause);
  });
}

}  // namespace

void Probe::OpenFiles() {
  thread_ = slot_.thread;
  const std::string task = absl::StrCat("/proc/", process_, "/task/", thread_, "/");
  absl::StatusOr<posix::Fd> system_call = posix::Open(task + "syscall", O_RDONLY);
  absl::StatusOr<posix::Fd> cpu_time = posix::Open(task + "schedstat", O_RDONLY);
  if (absl::IsResourceExhausted(system_call.status()) ||
      absl::IsResourceExhausted(cpu_time.status())) {
    // No descriptor is left. The next look tries again.
    thread_ = 0;
    system_call_ = posix::Fd();
    return;
  }
  if (system_call.ok()) system_call_ = *std::move(system_call);
  if (cpu_time.ok()) cpu_time_ = *std::move(cpu_time);
  Line line{};
  if (Read(system_call_, line) && Read(cpu_time_, line)) return;
  // A thread that has died, and its process with it, has no working directory.
  if (access((task + "cwd").c_str(), F_OK) == 0 || errno == EACCES) {
    WarnOnce(absl::StrCat("the kernel withholds ", task, "syscall or schedstat"));
  }
}

std::optional<Sample> Probe::Look() {
  const uint64_t written = slot_.marks_written;
  if (written == 0) return std::nullopt;
  const wire::Mark last = slot_.marks[(written - 1) % kMarks];
  if (last.job == 0) return std::nullopt;
  if (thread_ != slot_.thread) OpenFiles();

  // Either "running", or the number of the call (-1 for a page fault) and its arguments.
  Line line{};
  if (!Read(system_call_, line)) return std::nullopt;
  Sample sample{.time = Now(), .item_plus_one = slot_.item_plus_one};
  if (line[0] != 'r' && slot_.stalled != 0) {
    sample.asleep = v1::CAUSE_STALL;
  } else if (line[0] != 'r') {
    char* rest = nullptr;
    const int64_t call = std::strtoll(line.data(), &rest, 10);
    sample.asleep = CauseOf(call, std::strtoull(rest, nullptr, 16), last.cause == v1::CAUSE_SLEEP);
  }
  const std::optional<Nanos> cpu = CpuTime();
  if (!cpu || slot_.marks_written != written) return std::nullopt;
  sample.cpu = *cpu;
  return sample;
}

std::optional<Nanos> Probe::CpuTime() const {
  Line line{};
  if (!Read(cpu_time_, line)) return std::nullopt;
  return std::strtoll(line.data(), nullptr, 10);
}

v1::Cause Probe::CauseOf(int64_t system_call, uint64_t first_argument, bool sleeping) const {
  switch (system_call) {
    case SYS_futex:
      if (first_argument >= header_.gil_first && first_argument < header_.gil_end) {
        return v1::CAUSE_GIL;
      }
      if (sleeping) return v1::CAUSE_SLEEP;
      return header_.collecting != 0 ? v1::CAUSE_COLLECTION : v1::CAUSE_LOCK;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
      return v1::CAUSE_SLEEP;
    case SYS_flock:
    case SYS_fcntl:
    case SYS_semop:
    case SYS_semtimedop:
    // These wait for the lock on the process's address space.
    case SYS_brk:
    case SYS_madvise:
    case SYS_mmap:
    case SYS_mprotect:
    case SYS_mremap:
    case SYS_munmap:
      return v1::CAUSE_LOCK;
    default:
      return v1::CAUSE_IO;
  }
}

void Probe::ReadMarks(Nanos time, std::vector<wire::Mark>& marks) {
  const uint64_t written = slot_.marks_written;
  if (written - marks_read_ > kMarks) marks_read_ = written - (kMarks / 2);
  for (; marks_read_ != written; ++marks_read_) {
    const wire::Mark mark = slot_.marks[marks_read_ % kMarks];
    std::atomic_thread_fence(std::memory_order_acquire);
    const bool overwritten = slot_.marks_written - marks_read_ >= kMarks;
    if (overwritten || mark.time < 0 || (mark.time > time && mark.time > Now())) continue;
    if (mark.time > time) return;
    marks.push_back(mark);
  }
}

}  // namespace treadle::activity
