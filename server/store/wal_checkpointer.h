// Copies SQLite's write-ahead log into the database on a thread of its own. Left to SQLite, every
// thousand pages one commit would wait for that, and for its two syncs.
#pragma once

#include <atomic>
#include <filesystem>

#include "server/store/disk_threads.h"
#include "server/store/sqlite.h"

namespace treadle::store {

class WalCheckpointer {
 public:
  // `writer` is the connection that commits, and must outlive it. The log stays within about
  // `max_bytes`, unless one transaction is larger or another process keeps a snapshot.
  WalCheckpointer(Database& writer, const std::filesystem::path& path, const char* vfs,
                  uint64_t max_bytes);
  ~WalCheckpointer();

  // Any thread may ask.
  uint64_t log_bytes() const { return log_bytes_; }

  // For the writer's thread, between transactions.

  void AfterCommit();
  // Copies the log, and waits a moment for its readers, so that it can start over.
  void CatchUp();

 private:
  void StartOver();

  Database& writer_;
  Database own_;
  const uint64_t max_bytes_;
  const int most_pages_;
  int pause_at_ = most_pages_;
  std::atomic<uint64_t> log_bytes_ = 0;
  int pages_ = 0;          // In the log.
  int pages_started_ = 0;  // Those of them that were there when the last copy started.
  std::future<absl::Status> copy_;
  DiskThreads thread_{1};
};

}  // namespace treadle::store
