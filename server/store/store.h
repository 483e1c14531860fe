// A data folder: the database, the blobs, and scratch space that is emptied at each start.
//
//   absl::Status status = store.Read([&](Reader& reader) { job = reader.Status(id); });
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/concurrent/mutex.h"
#include "server/posix/fd.h"
#include "server/store/blobs.h"
#include "server/store/file_system.h"
#include "server/store/reader.h"
#include "server/store/reserve.h"
#include "server/store/writer.h"

namespace treadle::store {

class WalCheckpointer;

enum class Durability : uint8_t {
  kWritten,  // Survives the daemon's death, but a power cut only once a later commit is synced.
  kSynced,
};

class Store {
 public:
  // Creates the folder if need be, and locks it for as long as the store lives. A folder that is in
  // use, damaged or of a newer format is left as it is. `files` must outlive the store. The log
  // and the reserve are sized to suit `max_bytes`, which is for the caller to enforce.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::filesystem::path& folder,
                                                     FileSystem& files,
                                                     uint64_t max_bytes = UINT64_MAX);
  ~Store();

  // Runs `body` on one snapshot. Any thread may call it.
  absl::Status Read(const std::function<void(Reader&)>& body);
  // Runs `body` as one transaction. One thread at a time. A full disk is RESOURCE_EXHAUSTED.
  absl::Status Write(Durability durability, const std::function<void(Writer&)>& body);

  // Moves the log into the database, whose file only then gives up the pages that were freed. For
  // the thread that writes.
  void Checkpoint();
  // Counts what engines have in the scratch folder. One thread at a time.
  void MeasureScratch();

  // All that the folder holds, with the log at its greatest usual length. Any thread may ask.
  int64_t bytes() const;
  // The part of that which is there even without jobs.
  int64_t overhead() const { return static_cast<int64_t>(log_budget_ / 2 * 5); }
  // How much more the disk can take, and still leave room for the log and the reserve. It may be
  // negative. Any thread may ask.
  int64_t DiskRoom() const;
  Reserve& reserve() { return *reserve_; }
  Blobs& blobs() { return blobs_; }
  std::filesystem::path scratch_folder() const { return folder_ / "scratch"; }

 private:
  Store(std::filesystem::path folder, posix::Fd lock, FileSystem& files, uint64_t max_bytes);
  std::filesystem::path database_path() const;
  void Prepare();

  const std::filesystem::path folder_;
  const posix::Fd lock_;
  FileSystem& files_;
  const uint64_t log_budget_;  // The reserve is as large, so that the log can always be copied.
  Blobs blobs_;
  std::unique_ptr<Reserve> reserve_;
  std::atomic<uint64_t> database_bytes_ = 0;
  std::atomic<uint64_t> scratch_bytes_ = 0;

  // Declared before the readers so that it closes last, and so folds the log into the database.
  std::unique_ptr<Database> writer_;
  std::unique_ptr<WalCheckpointer> checkpointer_;
  Durability durability_ = Durability::kSynced;

  concurrent::Mutex mutex_;
  std::vector<std::unique_ptr<Database>> idle_readers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treadle::store
