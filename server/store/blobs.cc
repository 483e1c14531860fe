#include "server/store/blobs.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "server/posix/random.h"
#include "server/wire/errors.h"

namespace treadle::store {
namespace {

// Syncs that wait together share the file system's commits.
constexpr size_t kSyncsAtOnce = 8;
constexpr uint64_t kSlowToFreeBytes = uint64_t{1} << 20;
// Each holds a descriptor.
constexpr int kMostBeingFreed = 64;

absl::StatusOr<posix::Fd> Lock(const std::filesystem::path& folder, int how) {
  absl::StatusOr<posix::Fd> fd = posix::Open(folder, O_RDONLY | O_DIRECTORY);
  if (fd.ok() && flock(fd->get(), how) != 0) return posix::LastError(folder.native());
  return fd;
}

}  // namespace

Blobs::Upload::~Upload() {
  unlink(draft_.c_str());
  blobs_.draft_bytes_ -= static_cast<int64_t>(size_);
}

absl::Status Blobs::Upload::Append(std::string_view bytes) {
  hash_.Update(bytes);
  size_ += bytes.size();
  blobs_.draft_bytes_ += std::ssize(bytes);
  return blobs_.files_.Write(fd_.get(), bytes);
}

absl::StatusOr<std::string> Blobs::Upload::Commit() {
  std::string id = absl::BytesToHexString(hash_.Finish());
  const std::filesystem::path path = blobs_.folder_ / id;
  if (const concurrent::MutexLock lock(blobs_.mutex_); true) ++blobs_.unclaimed_[id];
  // A fresh time tells the collector that a job may be about to use it.
  if (utimensat(AT_FDCWD, path.c_str(), nullptr, 0) != 0) {
    if (absl::Status synced = blobs_.files_.Sync(draft_); !synced.ok()) return synced;
    if (rename(draft_.c_str(), path.c_str()) != 0) return posix::LastError("rename");
    blobs_.bytes_ += static_cast<int64_t>(size_);
    blobs_.draft_bytes_ -= static_cast<int64_t>(std::exchange(size_, 0));
  }
  if (absl::Status synced = blobs_.files_.Sync(blobs_.folder_); !synced.ok()) return synced;
  return id;
}

Blobs::Blobs(std::filesystem::path folder, std::filesystem::path drafts, FileSystem& files)
    : folder_(std::move(folder)),
      drafts_(std::move(drafts)),
      files_(files),
      threads_(kSyncsAtOnce) {}

absl::StatusOr<std::unique_ptr<Blobs::Upload>> Blobs::StartUpload() {
  std::filesystem::path draft = drafts_ / ("upload-" + posix::RandomHex(16));
  absl::StatusOr<posix::Fd> fd = posix::Open(draft, O_WRONLY | O_CREAT | O_EXCL);
  if (!fd.ok()) return fd.status();
  return std::unique_ptr<Upload>(new Upload(*this, std::move(draft), *std::move(fd)));
}

absl::Status Blobs::Reuse(const std::string& id) {
  if (const absl::StatusOr<Info> info = Stat(id); !info.ok()) return info.status();
  if (const concurrent::MutexLock lock(mutex_); true) ++unclaimed_[id];
  if (utimensat(AT_FDCWD, (folder_ / id).c_str(), nullptr, 0) != 0) return posix::LastError(id);
  // The upload that has made it may not have got so far yet.
  return SyncNames();
}

absl::Status Blobs::Adopt(std::string_view id) {
  const absl::StatusOr<Info> info = Stat(id);
  if (info.ok()) bytes_ += static_cast<int64_t>(info->size);
  return info.status();
}

std::future<absl::Status> Blobs::StartSync(std::string_view id) {
  return threads_.Start([this, path = folder_ / id] {
    const absl::Status status = files_.Sync(path);
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  });
}

absl::Status Blobs::Sync(const std::vector<std::string>& ids) {
  if (ids.empty()) return absl::OkStatus();
  std::vector<std::future<absl::Status>> syncs;
  syncs.reserve(ids.size());
  for (const std::string& id : ids) syncs.push_back(StartSync(id));
  absl::Status status = SyncNames();
  for (std::future<absl::Status>& sync : syncs) status.Update(sync.get());
  return status;
}

absl::StatusOr<posix::Fd> Blobs::Open(std::string_view id) const {
  if (const absl::StatusOr<Info> info = Stat(id); !info.ok()) return info.status();
  absl::StatusOr<posix::Fd> file = posix::Open(folder_ / id, O_RDONLY);
  if (absl::IsNotFound(file.status())) return wire::NoSuchBlobError(id);
  return file;
}

absl::StatusOr<Blobs::Info> Blobs::Stat(std::string_view id) const {
  struct stat status{};
  if (id.empty() || !std::ranges::all_of(id, absl::ascii_isalnum) ||
      stat((folder_ / id).c_str(), &status) != 0) {
    return wire::NoSuchBlobError(id);
  }
  return Info{.id = std::string(id),
              .size = static_cast<uint64_t>(status.st_size),
              .written = absl::TimeFromTimespec(status.st_mtim)};
}

void Blobs::Claim(const std::string& id) {
  constexpr std::array<timespec, 2> kLongAgo{};
  const concurrent::MutexLock lock(mutex_);
  const auto found = unclaimed_.find(id);
  if (found == unclaimed_.end() || --found->second > 0) return;
  unclaimed_.erase(found);
  utimensat(AT_FDCWD, (folder_ / id).c_str(), kLongAgo.data(), 0);
}

std::vector<Blobs::Info> Blobs::List() {
  std::vector<Info> blobs;
  uint64_t bytes = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder_, error), end; it != end;
       it.increment(error)) {
    if (absl::StatusOr<Info> info = Stat(it->path().filename().native()); info.ok()) {
      bytes += info->size;
      blobs.push_back(*std::move(info));
    }
  }
  if (!error) bytes_ = static_cast<int64_t>(bytes);
  return blobs;
}

void Blobs::Remove(const Info& blob) {
  const std::filesystem::path path = folder_ / blob.id;
  // Whoever lets go of a file last waits while its space is freed.
  const bool slow = blob.size >= kSlowToFreeBytes && being_freed_ < kMostBeingFreed;
  const int held = slow ? open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1;
  if (unlink(path.c_str()) == 0) bytes_ -= static_cast<int64_t>(blob.size);
  if (const concurrent::MutexLock lock(mutex_); true) unclaimed_.erase(blob.id);
  if (held < 0) return;
  ++being_freed_;
  bytes_being_freed_ += blob.size;
  threads_.Post([this, held, size = blob.size] {
    close(held);
    bytes_being_freed_ -= size;
    --being_freed_;
  });
}

absl::StatusOr<posix::Fd> Blobs::TryLockForRemoval() const {
  return Lock(folder_, LOCK_EX | LOCK_NB);
}

absl::StatusOr<posix::Fd> Blobs::HoldAll(const std::filesystem::path& folder) {
  return Lock(folder, LOCK_SH);
}

uint64_t Blobs::FreeDisk() const {
  std::error_code ignored;
  const uint64_t available = std::filesystem::space(folder_.parent_path(), ignored).available;
  return std::min<uint64_t>(available, INT64_MAX / 2) + bytes_being_freed_;
}

}  // namespace treadle::store
