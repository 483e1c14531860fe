#include "server/store/wal_checkpointer.h"

namespace treadle::store {
namespace {

constexpr uint64_t kLoggedPageBytes = 4096 + 24;

// After a failure the log only stays longer, until the next copy.
absl::Status CopyLog(Database& db) {
  return Catching([&] { db.Script("PRAGMA wal_checkpoint(PASSIVE)"); });
}

}  // namespace

WalCheckpointer::WalCheckpointer(Database& writer, const std::filesystem::path& path,
                                 const char* vfs, uint64_t max_bytes)
    : writer_(writer),
      own_(path, Database::Mode::kReadWrite, vfs),
      max_bytes_(max_bytes),
      most_pages_(static_cast<int>(max_bytes / 8 * 7 / kLoggedPageBytes)) {
  own_.Script("PRAGMA synchronous = FULL; PRAGMA busy_timeout = 200");
  writer_.CountLogPages(&pages_);
}

WalCheckpointer::~WalCheckpointer() { writer_.CountLogPages(nullptr); }

void WalCheckpointer::AfterCommit() {
  if (pages_ * kLoggedPageBytes < log_bytes_) StartOver();
  log_bytes_ = pages_ * kLoggedPageBytes;
  // The log starts over only if no commit has come during a copy, and no reader is left in it.
  // Where those never pause, the writer makes that pause, with little left to copy.
  if (pages_ >= pause_at_) {
    pause_at_ = pages_ + most_pages_ / 4;
    return CatchUp();
  }
  if (pages_ < pages_started_ + most_pages_ * 2 / 7) return;
  pages_started_ = pages_;
  copy_ = thread_.Start([this] { return CopyLog(own_); });
}

void WalCheckpointer::CatchUp() {
  if (copy_.valid()) copy_.get().IgnoreError();
  // A file of the usual length stays, so that a full disk leaves room for the next commits.
  const bool too_long = log_bytes_ > max_bytes_;
  Catching([&] {
    const bool busy = own_.Scalar(too_long ? "PRAGMA wal_checkpoint(TRUNCATE)"
                                           : "PRAGMA wal_checkpoint(RESTART)") != 0;
    if (busy) return;
    pages_ = 0;
    StartOver();
  }).IgnoreError();
}

void WalCheckpointer::StartOver() {
  log_bytes_ = 0;
  pages_started_ = 0;
  pause_at_ = most_pages_;
}

}  // namespace treadle::store
