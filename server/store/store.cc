#include "server/store/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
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

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const fs::path& folder, FileSystem& files) {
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
    store.reset(new Store(fs::canonical(folder), *std::move(lock), files));
    store->Prepare();
  });
  if (status.ok()) return store;
  return absl::Status(
      status.code(),
      absl::StrCat("cannot use the data folder ", folder.native(), ": ",
                   absl::IsDataLoss(status) ? "treadle.db is damaged: " : "", status.message()));
}

Store::Store(fs::path folder, posix::Fd lock, FileSystem& files)
    : folder_(std::move(folder)),
      lock_(std::move(lock)),
      files_(files),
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
  writer_->Script("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216");
  Migrate(*writer_);
  checkpointer_ = std::make_unique<WalCheckpointer>(*writer_, database_path(), files_.SqliteVfs());

  fs::remove_all(scratch_folder());
  CreatePrivateFolder(scratch_folder());
  CreatePrivateFolder(blobs_.folder());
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
  if (const std::scoped_lock lock(mutex_); !idle_readers_.empty()) {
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
    const std::scoped_lock lock(mutex_);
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
    writer_->Execute("COMMIT");
  });
  writer_->Rollback();
  // Emptying the log makes room in it, which may be all that the next commit needs.
  if (absl::IsResourceExhausted(status)) checkpointer_->CatchUp();
  if (status.ok()) checkpointer_->AfterCommit();
  return status;
}

}  // namespace treadle::store
