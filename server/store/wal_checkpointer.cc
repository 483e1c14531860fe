#include "server/store/wal_checkpointer.h"

namespace treadle::store {
namespace {

constexpr int kPagesPerCopy = 1000;
// The log starts over only if no commit has come during a copy. Where commits never pause, the
// writer makes that pause, with little left to copy.
constexpr int kMostPages = 3500;

// After a failure the log only stays longer, until the next copy.
absl::Status CopyLog(Database& db) {
  return Catching([&] { db.Script("PRAGMA wal_checkpoint(PASSIVE)"); });
}

}  // namespace

WalCheckpointer::WalCheckpointer(Database& writer, const std::filesystem::path& path,
                                 const char* vfs)
    : writer_(writer), own_(path, Database::Mode::kReadWrite, vfs) {
  own_.Script("PRAGMA synchronous = FULL");
  writer_.CountLogPages(&pages_);
}

WalCheckpointer::~WalCheckpointer() { writer_.CountLogPages(nullptr); }

void WalCheckpointer::AfterCommit() {
  if (pages_ < pages_started_) pages_started_ = 0;
  if (pages_ >= kMostPages) return CatchUp();
  if (pages_ < pages_started_ + kPagesPerCopy) return;
  pages_started_ = pages_;
  copy_ = thread_.Start([this] { return CopyLog(own_); });
}

void WalCheckpointer::CatchUp() {
  if (copy_.valid()) copy_.get().IgnoreError();
  CopyLog(writer_).IgnoreError();
}

}  // namespace treadle::store
