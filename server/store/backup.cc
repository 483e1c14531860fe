#include "server/store/backup.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "server/posix/fd.h"
#include "server/posix/random.h"
#include "server/store/blobs.h"
#include "server/store/retention_queries.h"
#include "server/store/schema.h"
#include "server/store/sqlite.h"
#include "server/wire/launch.h"

namespace treadle::store {
namespace {

namespace fs = std::filesystem;

void Copy(const fs::path& folder, const fs::path& draft, FileSystem& files,
          absl::FunctionRef<bool()> is_stopped) {
  const auto require_going_on = [&] {
    if (is_stopped()) Require(absl::CancelledError("it was interrupted"));
  };
  const fs::path database = draft / kDatabaseName;
  // Taken before the snapshot, so that every blob in that is still there when its turn comes.
  const absl::StatusOr<posix::Fd> held = Blobs::HoldAll(folder / kBlobsName);
  Require(held.status());
  Require(posix::Open(database, O_WRONLY | O_CREAT | O_EXCL).status());
  {
    // A reader makes side files, where a daemon has left none.
    const bool frozen = access(folder.c_str(), W_OK) != 0 &&
                        !fs::exists((folder / kDatabaseName).native() + "-wal");
    Database live(folder / kDatabaseName,
                  frozen ? Database::Mode::kImmutable : Database::Mode::kReadOnly,
                  files.SqliteVfs());
    Database(database, Database::Mode::kReadWrite, files.SqliteVfs()).CopyFrom(live);
  }
  require_going_on();
  InspectDatabase(database, files);

  fs::create_directory(draft / kBlobsName, draft);
  Database copy(database, Database::Mode::kImmutable, files.SqliteVfs());
  // After a power cut their blobs may be missing, and the next daemon drops them anyway.
  Reader reader(copy);
  const std::vector<JobId> dropped = RetentionQueries(reader).WithUnsyncedBatches();
  for (Rows blobs = copy.Query("SELECT blob, min(job) FROM blob_uses GROUP BY blob");
       blobs.Next();) {
    const fs::path name = fs::path(kBlobsName) / blobs.Text(0);
    if (std::ranges::binary_search(dropped, static_cast<JobId>(blobs.Int(1))) &&
        blobs.Text(0).starts_with(wire::kResultBlobPrefix) && !fs::exists(folder / name)) {
      continue;
    }
    fs::copy_file(folder / name, draft / name);
    Require(files.Sync(draft / name));
    require_going_on();
  }
  for (const fs::path& path : {database, draft / kBlobsName, draft}) Require(files.Sync(path));
}

}  // namespace

absl::Status BackUp(const fs::path& folder, const fs::path& target, FileSystem& files,
                    absl::FunctionRef<bool()> is_stopped) {
  absl::Status status = Catching([&] {
    if (!fs::exists(folder / kDatabaseName)) Require(absl::NotFoundError("it has no treadle.db"));
    const fs::path place = (fs::absolute(target) / "").lexically_normal().parent_path();
    if (fs::exists(place)) Require(absl::AlreadyExistsError("the target exists already"));
    const fs::path draft = absl::StrCat(place.native(), ".partial-", posix::RandomHex(4));
    fs::create_directories(draft);
    const absl::Cleanup discard = [&] {
      std::error_code ignored;
      fs::remove_all(draft, ignored);
    };
    fs::permissions(draft, fs::perms::owner_all);
    Copy(folder, draft, files, is_stopped);
    fs::rename(draft, place);
    Require(files.Sync(place.parent_path()));
  });
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("cannot back up ", folder.native(), " to ", target.native(),
                                      ": ", status.message())};
}

}  // namespace treadle::store
