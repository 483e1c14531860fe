// Large payloads, one immutable file each. An upload's id is the SHA-256 of its contents; engines
// write their results straight into the folder, under random ids. Any thread may call any method.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/concurrent/mutex.h"
#include "server/posix/fd.h"
#include "server/store/disk_threads.h"
#include "server/store/file_system.h"
#include "server/store/sha256.h"

namespace treadle::store {

class Blobs {
 public:
  // A blob in the making. Destroyed before Commit(), it leaves nothing. One thread at a time.
  class Upload {
   public:
    ~Upload();
    absl::Status Append(std::string_view bytes);
    // Syncs it, and returns its id.
    absl::StatusOr<std::string> Commit();
    uint64_t size() const { return size_; }

   private:
    friend Blobs;
    Upload(Blobs& blobs, std::filesystem::path draft, posix::Fd fd)
        : blobs_(blobs), draft_(std::move(draft)), fd_(std::move(fd)) {}

    Blobs& blobs_;
    const std::filesystem::path draft_;
    const posix::Fd fd_;
    Sha256 hash_;
    uint64_t size_ = 0;
  };

  struct Info {
    std::string id;
    uint64_t size = 0;
    absl::Time written;
  };

  // Both folders must exist, on one file system.
  Blobs(std::filesystem::path folder, std::filesystem::path drafts, FileSystem& files);

  absl::StatusOr<std::unique_ptr<Upload>> StartUpload();
  // As an upload of the same bytes would. Fails with NOT_FOUND if there is no such blob.
  absl::Status Reuse(const std::string& id);
  // Counts a file that an engine wrote. It survives a power cut once both of the next two are done.
  absl::Status Adopt(std::string_view id);
  // A blob that is removed meanwhile counts as synced.
  std::future<absl::Status> StartSync(std::string_view id);
  absl::Status SyncNames() { return files_.Sync(folder_); }
  // Both, for all of these.
  absl::Status Sync(const std::vector<std::string>& ids);

  // Both fail with NOT_FOUND for an id that is unknown or malformed.
  absl::StatusOr<posix::Fd> Open(std::string_view id) const;
  absl::StatusOr<Info> Stat(std::string_view id) const;
  // Notes that a job has come for an upload. Once one has for each upload of these bytes, the blob
  // no longer counts as recently written.
  void Claim(const std::string& id);
  // Every blob. Also corrects bytes(), which misses what dead engines left.
  std::vector<Info> List();
  // The name is gone at once. A large file's space is freed a moment later, on another thread.
  void Remove(const Info& blob);

  // A lock on the folder, between processes, that lasts as long as the descriptor. Blobs may be
  // removed only under the first, which is refused while a backup has the second.
  absl::StatusOr<posix::Fd> TryLockForRemoval() const;
  static absl::StatusOr<posix::Fd> HoldAll(const std::filesystem::path& folder);

  // The bytes left on its file system, with those that are being freed. Huge if that is unknown.
  uint64_t FreeDisk() const;
  // With those of unfinished uploads.
  int64_t bytes() const { return bytes_ + draft_bytes_; }
  const std::filesystem::path& folder() const { return folder_; }

 private:
  const std::filesystem::path folder_;
  const std::filesystem::path drafts_;
  FileSystem& files_;
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<int64_t> draft_bytes_ = 0;
  std::atomic<int> being_freed_ = 0;
  std::atomic<uint64_t> bytes_being_freed_ = 0;
  concurrent::Mutex mutex_;
  std::map<std::string, int> unclaimed_ ABSL_GUARDED_BY(mutex_);  // How many uploads of each blob.
  DiskThreads threads_;
};

}  // namespace treadle::store
