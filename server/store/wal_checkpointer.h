// Copies SQLite's write-ahead log into the database on a thread of its own. Left to SQLite, every
// thousand pages one commit would wait for that, and for its two syncs.
#pragma once

#include <filesystem>

#include "server/store/disk_threads.h"
#include "server/store/sqlite.h"

namespace treadle::store {

class WalCheckpointer {
 public:
  // `writer` is the connection that commits, and must outlive it.
  WalCheckpointer(Database& writer, const std::filesystem::path& path, const char* vfs);
  ~WalCheckpointer();

  // For the writer's thread, between transactions.

  void AfterCommit();
  // Returns once the log has been copied, as far as readers allow.
  void CatchUp();

 private:
  Database& writer_;
  Database own_;
  int pages_ = 0;          // In the log.
  int pages_started_ = 0;  // Those of them that were there when the last copy started.
  std::future<absl::Status> copy_;
  DiskThreads thread_{1};
};

}  // namespace treadle::store
