#include "server/store/schema.h"

#include <fcntl.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/posix/fd.h"

namespace treadle::store {
namespace {

constexpr int64_t kApplicationId = 0x5472646c;  // "Trdl"

// Step N makes format version N + 1. A released step never changes: add another.
// Times are microseconds since 1970. BLOB columns hold the treadle.v1 message named beside them.
constexpr std::array kMigrations{R"sql(
  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    nonce INTEGER NOT NULL,  -- Random, and part of the public id, so that stores share no ids.
    kind INTEGER NOT NULL,   -- JobKind
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    priority INTEGER NOT NULL,
    state INTEGER NOT NULL DEFAULT 1,  -- JobState
    cancelling INTEGER NOT NULL DEFAULT 0,
    -- The scheduler's Record.
    fence INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    retries_spent INTEGER NOT NULL DEFAULT 0,
    suspect INTEGER NOT NULL DEFAULT 0,
    strikes INTEGER NOT NULL DEFAULT 0,
    generation INTEGER NOT NULL DEFAULT 0,  -- Raised when a MapReduce drops its batches.
    done INTEGER NOT NULL DEFAULT 0,
    total INTEGER,
    submitted INTEGER NOT NULL,
    started INTEGER,
    finished INTEGER,
    inbox TEXT,          -- The result queue that it is on, until it is acknowledged.
    held_until INTEGER,  -- Zero while a consumer has it; a time during a nack's delay.
    deliveries INTEGER NOT NULL DEFAULT 0,
    warning TEXT,
    failure BLOB  -- Failure
  ) STRICT;
  CREATE INDEX deliverable ON jobs (inbox, finished)
    WHERE inbox IS NOT NULL AND held_until IS NULL;
  CREATE INDEX expirable ON jobs (finished)
    WHERE finished IS NOT NULL AND (inbox IS NULL OR inbox = 'default');

  -- What never changes, apart, so that updating a job does not rewrite it.
  CREATE TABLE definitions (
    job INTEGER PRIMARY KEY,
    request_id TEXT UNIQUE,
    digest BLOB NOT NULL,  -- SHA-256 of the JobSpec as submitted.
    meta TEXT NOT NULL,
    options BLOB NOT NULL,  -- JobOptions, without meta
    work BLOB NOT NULL      -- JobSpec, without options
  ) STRICT;

  CREATE TABLE batches (
    job INTEGER NOT NULL,
    position INTEGER NOT NULL,
    span INTEGER NOT NULL,
    batch BLOB NOT NULL,  -- ResultBatch
    UNIQUE (job, position)
  ) STRICT;

  CREATE TABLE item_failures (
    job INTEGER NOT NULL,
    condemned INTEGER NOT NULL,  -- 1: the daemon's order to fail it. 0: the engine's report.
    item INTEGER NOT NULL,
    failure BLOB NOT NULL,  -- Failure
    UNIQUE (job, condemned, item)
  ) STRICT;

  CREATE TABLE logs (
    job INTEGER NOT NULL,
    stop INTEGER NOT NULL,  -- The offset in the job's log at which this text ends.
    text BLOB NOT NULL,
    UNIQUE (job, stop)
  ) STRICT;

  CREATE TABLE blob_uses (
    job INTEGER NOT NULL,
    blob TEXT NOT NULL,
    PRIMARY KEY (job, blob)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX blob_users ON blob_uses (blob);

  CREATE TABLE paused_queues (queue TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
)sql",
                                 R"sql(
  ALTER TABLE definitions ADD COLUMN bundle TEXT NOT NULL DEFAULT '';  -- A blob's id.
  ALTER TABLE definitions ADD COLUMN parent INTEGER NOT NULL DEFAULT 0;
  -- Null if the job is durable; or else its session, or zero once that has no more use for it.
  ALTER TABLE jobs ADD COLUMN owner INTEGER;
  CREATE INDEX owned ON jobs (owner, finished) WHERE owner IS NOT NULL;

  -- Those that did not settle their job.
  CREATE TABLE attempts (
    job INTEGER NOT NULL,
    number INTEGER NOT NULL,
    started INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    failure BLOB NOT NULL,  -- Failure, without payloads
    UNIQUE (job, number)
  ) STRICT;
)sql",
                                 R"sql(
  ALTER TABLE jobs ADD COLUMN source INTEGER;  -- The job whose result is its input.
  CREATE INDEX fed ON jobs (source) WHERE source IS NOT NULL;
  ALTER TABLE jobs ADD COLUMN failed_items INTEGER NOT NULL DEFAULT 0;
  UPDATE jobs SET failed_items = counted FROM
    (SELECT job, count(*) AS counted FROM item_failures WHERE condemned = 0 GROUP BY job)
    WHERE job = id;

  CREATE TABLE checkpoints (
    job INTEGER NOT NULL,
    checkpoint BLOB NOT NULL  -- treadle.internal.Checkpoint
  ) STRICT;
  CREATE INDEX checkpointed ON checkpoints (job);
)sql",
                                 R"sql(
  -- Made anew, since AUTOINCREMENT costs each commit a page.
  CREATE TABLE new_jobs (
    id INTEGER PRIMARY KEY,
    nonce INTEGER NOT NULL,
    -- Its number in `definitions`, and that of its inputs in `blob_uses`: its own id; or for the
    -- calls of a series, whose ids are consecutive, the negative of their first.
    definition INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    priority INTEGER NOT NULL,
    state INTEGER NOT NULL DEFAULT 1,
    cancelling INTEGER NOT NULL DEFAULT 0,
    fence INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    retries_spent INTEGER NOT NULL DEFAULT 0,
    suspect INTEGER NOT NULL DEFAULT 0,
    strikes INTEGER NOT NULL DEFAULT 0,
    generation INTEGER NOT NULL DEFAULT 0,
    done INTEGER NOT NULL DEFAULT 0,
    total INTEGER,
    failed_items INTEGER NOT NULL DEFAULT 0,
    submitted INTEGER NOT NULL,
    started INTEGER,
    finished INTEGER,
    owner INTEGER,
    source INTEGER,
    -- The scheduler's QueueEntry.
    inbox TEXT,
    held_until INTEGER,
    deliveries INTEGER NOT NULL DEFAULT 0,
    token INTEGER NOT NULL DEFAULT 0,
    was_read INTEGER NOT NULL DEFAULT 0,
    disposable INTEGER,  -- Since when it may be removed to make room.
    warning TEXT,
    arguments BLOB,  -- Of a call in a series.
    value BLOB,      -- A call's ResultBatch, if it is short. Any other is in `batches`.
    failure BLOB
  ) STRICT;
  INSERT INTO new_jobs
    SELECT id, nonce, id, kind, name, queue, priority, state, cancelling, fence, attempts,
      retries_spent, suspect, strikes, generation, done, total, failed_items, submitted, started,
      finished, owner, source, inbox, held_until, deliveries, 0, acknowledged,
      iif(acknowledged, finished, NULL), warning, NULL, NULL, failure
    FROM (SELECT *, finished NOT NULL AND inbox IS NULL AND owner IS NULL AS acknowledged FROM jobs);

  -- One row. With the jobs that are left, it tells which ids have been used.
  CREATE TABLE removed (greatest_id INTEGER NOT NULL) STRICT;
  INSERT INTO removed SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'jobs';

  DROP TABLE jobs;
  ALTER TABLE new_jobs RENAME TO jobs;
  CREATE INDEX deliverable ON jobs (inbox, finished)
    WHERE inbox IS NOT NULL AND held_until IS NULL;
  -- Without those that `deliverable` has, so that an outcome is added to only one of the two.
  CREATE INDEX expirable ON jobs (finished)
    WHERE finished IS NOT NULL AND (inbox IS NULL OR (inbox = 'default' AND held_until NOT NULL));
  CREATE INDEX owned ON jobs (owner, finished) WHERE owner IS NOT NULL;
  CREATE INDEX fed ON jobs (source) WHERE source IS NOT NULL;
  CREATE INDEX disposables ON jobs (disposable) WHERE disposable IS NOT NULL;
)sql"};

constexpr auto kFormatVersion = static_cast<int64_t>(kMigrations.size());

}  // namespace

void CreateDatabase(const std::filesystem::path& path, FileSystem& files) {
  const std::filesystem::path draft = path.native() + ".new";
  // SQLite gives its side files the mode of this one.
  Require(posix::Open(draft, O_WRONLY | O_CREAT | O_TRUNC).status());
  {
    Database db(draft, Database::Mode::kReadWrite, files.SqliteVfs());
    db.Script(absl::StrCat("PRAGMA journal_mode = OFF; PRAGMA auto_vacuum = INCREMENTAL;",
                           "PRAGMA application_id = ", kApplicationId));
    Migrate(db);
    db.Script("PRAGMA journal_mode = WAL");
  }
  Require(files.Sync(draft));
  if (rename(draft.c_str(), path.c_str()) != 0) Require(posix::LastError(path.native()));
  Require(files.Sync(path.parent_path()));
}

void InspectDatabase(const std::filesystem::path& path, FileSystem& files) {
  // SQLite would delete the log of an empty database.
  const bool logged = std::filesystem::exists(path.native() + "-wal") && !is_empty(path);
  Database db(path, logged ? Database::Mode::kReadOnly : Database::Mode::kImmutable,
              files.SqliteVfs());
  if (db.Scalar("PRAGMA application_id") != kApplicationId) {
    throw Error(absl::DataLossError("it is not a Treadle database"));
  }
  if (const int64_t version = db.Scalar("PRAGMA user_version"); version > kFormatVersion) {
    throw Error(absl::FailedPreconditionError(
        absl::StrCat("it has format version ", version, ", and this treadled reads only up to ",
                     kFormatVersion, "; use a newer treadled")));
  }
  if (Rows check = db.Query("PRAGMA quick_check(1)"); check.Next() && check.Text(0) != "ok") {
    throw Error(absl::DataLossError(absl::StrReplaceAll(check.Text(0), {{"\n", " "}})));
  }
}

void Migrate(Database& db) {
  const int64_t version = db.Scalar("PRAGMA user_version");
  if (version == kFormatVersion) return;
  db.Script("BEGIN IMMEDIATE");
  for (int64_t step = version; step < kFormatVersion; ++step) db.Script(kMigrations.at(step));
  db.Script(absl::StrCat("PRAGMA user_version = ", kFormatVersion, "; COMMIT"));
}

}  // namespace treadle::store
