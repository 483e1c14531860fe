#include "server/store/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/posix/scratch.h"
#include "server/store/schema.h"
#include "server/store/sqlite.h"
#include "server/store/wal_checkpointer.h"

namespace treadle::store {
namespace {

namespace fs = std::filesystem;

void CreatePrivateFolder(const fs::path& folder) {
  if (fs::create_directories(folder)) fs::permissions(folder, fs::perms::owner_all);
}

// SQLite would open it read-only without a word.
void RequireWritable(const fs::path& path) {
  if (access(path.c_str(), R_OK | W_OK) == 0 || errno == ENOENT) return;
  const int error = errno;
  throw Error(absl::ErrnoToStatus(
      error, absl::StrCat("user ", getuid(), " cannot write to ", path.native())));
}

uint64_t LogBudget(const fs::path& folder, uint64_t max_bytes) {
  const uint64_t size = std::min<uint64_t>(max_bytes, fs::space(folder).capacity);
  return std::clamp(size / 16, uint64_t{128} << 10, uint64_t{16} << 20);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const fs::path& folder, FileSystem& files,
                                                   uint64_t max_bytes) {
  std::unique_ptr<Store> store;
  const absl::Status status = Catching([&] {
    CreatePrivateFolder(folder);
    for (const fs::path& path : {folder, folder / kDatabaseName, folder / kBlobsName})
      RequireWritable(path);
    absl::StatusOr<posix::Fd> lock = posix::Open(folder, O_RDONLY | O_DIRECTORY);
    if (!lock.ok()) throw Error(lock.status());
    if (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
      throw Error(errno == EWOULDBLOCK ? absl::UnavailableError("another treadled is using it")
                                       : posix::LastError("flock"));
    }
    store.reset(new Store(fs::canonical(folder), *std::move(lock), files, max_bytes));
    // Opening makes SQLite's side files, for which a full disk has only the reserve.
    if (store->blobs_.FreeDisk() < store->log_budget_) fs::remove(folder / kReserveName);
    store->Prepare();
  });
  if (status.ok()) return store;
  return absl::Status(
      status.code(),
      absl::StrCat("cannot use the data folder ", folder.native(), ": ",
                   absl::IsDataLoss(status) ? "treadle.db is damaged: " : "", status.message()));
}

Store::Store(fs::path folder, posix::Fd lock, FileSystem& files, uint64_t max_bytes)
    : folder_(std::move(folder)),
      lock_(std::move(lock)),
      files_(files),
      log_budget_(LogBudget(folder_, max_bytes)),
      blobs_(folder_ / kBlobsName, scratch_folder(), files) {}

Store::~Store() = default;

fs::path Store::database_path() const { return folder_ / kDatabaseName; }

void Store::Prepare() {
  if (fs::exists(database_path())) {
    InspectDatabase(database_path(), files_);
  } else if (fs::exists(blobs_.folder()) || fs::exists(scratch_folder())) {
    // Both are ours to clean out, so they must be neither a stranger's nor a lost database's.
    throw Error(absl::FailedPreconditionError(
        "it has a 'blobs' or 'scratch' folder but no treadle.db; restore that, or use another"));
  } else {
    CreateDatabase(database_path(), files_);
  }
  writer_ =
      std::make_unique<Database>(database_path(), Database::Mode::kReadWrite, files_.SqliteVfs());
  writer_->Script(
      absl::StrCat("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = ", log_budget_));
  Migrate(*writer_);
  checkpointer_ =
      std::make_unique<WalCheckpointer>(*writer_, database_path(), files_.SqliteVfs(), log_budget_);
  database_bytes_ = Reader(*writer_).UsedBytes();

  std::error_code absent;
  for (const fs::directory_entry& left : fs::directory_iterator(scratch_folder(), absent)) {
    posix::RemoveExecutableFolder(left.path());
  }
  fs::remove_all(scratch_folder());
  CreatePrivateFolder(scratch_folder());
  CreatePrivateFolder(blobs_.folder());
  reserve_ = std::make_unique<Reserve>(folder_ / kReserveName, log_budget_);
  // A commit that the last daemon wrote but did not live to sync is about to be shown to clients.
  for (const fs::path& path :
       {fs::path(database_path().native() + "-wal"), folder_, folder_.parent_path()}) {
    if (const absl::Status synced = files_.Sync(path);
        !synced.ok() && !absl::IsPermissionDenied(synced)) {
      throw Error(synced);
    }
  }
}

absl::Status Store::Read(const std::function<void(Reader&)>& body) {
  std::unique_ptr<Database> db;
  if (const concurrent::MutexLock lock(mutex_); !idle_readers_.empty()) {
    db = std::move(idle_readers_.back());
    idle_readers_.pop_back();
  }
  absl::Status status = Catching([&] {
    if (db == nullptr) {
      db = std::make_unique<Database>(database_path(), Database::Mode::kReadOnly,
                                      files_.SqliteVfs());
    }
    db->Execute("BEGIN");
    Reader reader(*db);
    body(reader);
    db->Execute("COMMIT");
  });
  if (db != nullptr) {
    db->Rollback();
    const concurrent::MutexLock lock(mutex_);
    idle_readers_.push_back(std::move(db));
  }
  return status;
}

absl::Status Store::Write(Durability durability, const std::function<void(Writer&)>& body) {
  absl::Status status = Catching([&] {
    if (durability != durability_) {
      writer_->Script(durability == Durability::kSynced ? "PRAGMA synchronous = FULL"
                                                        : "PRAGMA synchronous = NORMAL");
      durability_ = durability;
    }
    writer_->Execute("BEGIN IMMEDIATE");
    Writer writer(*writer_);
    body(writer);
    const uint64_t used = writer.UsedBytes();
    writer_->Execute("COMMIT");
    database_bytes_ = used;
  });
  writer_->Rollback();
  // Emptying the log makes room in it, which may be all that the next commit needs.
  if (absl::IsResourceExhausted(status)) checkpointer_->CatchUp();
  if (status.ok()) checkpointer_->AfterCommit();
  return status;
}

void Store::Checkpoint() { checkpointer_->CatchUp(); }

void Store::MeasureScratch() {
  uint64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator it(scratch_folder(), error), end; it != end;
       it.increment(error)) {
    // Uploads, at the top, are counted as they are written. A checkpoint is a blob as well.
    struct stat file{};
    if (it.depth() > 0 && lstat(it->path().c_str(), &file) == 0 && file.st_nlink == 1) {
      bytes += file.st_size;
    }
  }
  scratch_bytes_ = bytes;
}

int64_t Store::bytes() const {
  // One commit may take the log past its share, before it can be copied.
  const uint64_t log = std::max(log_budget_ / 2 * 3, checkpointer_->log_bytes());
  return static_cast<int64_t>(database_bytes_ + log + log_budget_ + scratch_bytes_) +
         blobs_.bytes();
}

int64_t Store::DiskRoom() const {
  const uint64_t free = blobs_.FreeDisk() + reserve_->size();
  return static_cast<int64_t>(free) - static_cast<int64_t>(2 * log_budget_ + reserve_->full_size());
}

}  // namespace treadle::store
