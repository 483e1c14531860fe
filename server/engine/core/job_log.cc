#include "server/engine/core/job_log.h"

namespace treadle::engine {
namespace {

constexpr size_t kPieceBytes = size_t{64} << 10;

}  // namespace

bool JobLog::Write(std::string_view text) {
  const MutexLock lock(mutex_);
  if (closed_) return false;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, kPieceBytes - unsent_.size());
    unsent_.append(piece);
    text.remove_prefix(piece.size());
    if (unsent_.size() == kPieceBytes) SendLocked();
  }
  if (unsent_.ends_with('\n') && lines_sent_ < kLinesBetweenFlushes) {
    ++lines_sent_;
    SendLocked();
  }
  return true;
}

void JobLog::Flush() {
  const MutexLock lock(mutex_);
  lines_sent_ = 0;
  SendLocked();
}

void JobLog::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
  SendLocked();
}

void JobLog::SendLocked() {
  if (unsent_.empty()) return;
  internal::Report report;
  report.set_job(job_);
  report.set_fence(fence_);
  report.set_log(std::exchange(unsent_, {}));
  const py::gil_scoped_release detached;
  link_.SendNow(std::move(report));
}

}  // namespace treadle::engine
