#include "server/store/retention_queries.h"

#include "server/store/sqlite.h"
#include "server/wire/launch.h"

namespace treadle::store {

// For a row of `jobs`: no unfinished job has it as its input.
#define TREADLE_IS_NO_SOURCE \
  "NOT EXISTS (SELECT 1 FROM jobs AS next WHERE next.source = jobs.id AND next.finished IS NULL) "

std::vector<JobId> RetentionQueries::Expirable(absl::Time finished_before, size_t limit) {
  return db_.Column<JobId>(
      "SELECT id, finished FROM jobs INDEXED BY expirable WHERE finished < ?1 AND "
      "(inbox IS NULL OR (inbox = 'default' AND held_until NOT NULL)) AND " TREADLE_IS_NO_SOURCE
      "UNION ALL SELECT id, finished FROM jobs INDEXED BY deliverable WHERE finished < ?1 AND "
      "inbox = 'default' AND held_until IS NULL AND " TREADLE_IS_NO_SOURCE "ORDER BY 2 LIMIT ?2",
      absl::ToUnixMicros(finished_before), limit);
}

std::vector<JobId> RetentionQueries::Disposable(absl::Time before, size_t limit) {
  return db_.Column<JobId>("SELECT id FROM jobs WHERE disposable < ? AND " TREADLE_IS_NO_SOURCE
                           "ORDER BY disposable LIMIT ?",
                           absl::ToUnixMicros(before), limit);
}

std::vector<JobId> RetentionQueries::Detached(absl::Time finished_before, size_t limit) {
  return db_.Column<JobId>(
      "SELECT id FROM jobs WHERE owner = 0 AND finished < ? AND " TREADLE_IS_NO_SOURCE "LIMIT ?",
      absl::ToUnixMicros(finished_before), limit);
}

std::vector<JobId> RetentionQueries::Finished(bool but_children, size_t limit) {
  return db_.Column<JobId>(
      "SELECT id FROM jobs JOIN definitions ON job = definition WHERE finished NOT NULL "
      "AND " TREADLE_IS_NO_SOURCE
      "AND NOT (? AND EXISTS (SELECT 1 FROM jobs AS p WHERE p.id = parent AND p.finished IS NULL)) "
      "ORDER BY id DESC LIMIT ?",
      but_children, limit);
}

std::vector<std::string> RetentionQueries::BlobsOf(JobId job) {
  return db_.Column<std::string>("SELECT blob FROM blob_uses WHERE job = ?", job);
}

uint64_t RetentionQueries::RowBytes(JobId job) {
  return db_.Scalar("SELECT length(work) FROM definitions WHERE job = ?", job) +
         db_.Scalar("SELECT length(arguments) FROM jobs WHERE id = ?", job) +
         db_.Scalar("SELECT length(value) FROM jobs WHERE id = ?", job) +
         db_.Scalar("SELECT sum(length(batch)) FROM batches WHERE job = ?", job) +
         db_.Scalar("SELECT sum(length(failure)) FROM item_failures WHERE job = ?", job) +
         db_.Scalar("SELECT length(failure) FROM jobs WHERE id = ?", job) +
         db_.Scalar("SELECT sum(length(text)) FROM logs WHERE job = ?", job);
}

std::vector<std::string> RetentionQueries::UnsyncedBlobs(JobId job) {
  return db_.Column<std::string>(
      "SELECT blob FROM jobs JOIN blob_uses ON job = id "
      "WHERE id = ? AND (owner NOT NULL OR (kind = ? AND finished IS NULL)) AND unicode(blob) = ?",
      job, v1::JOB_KIND_MAP_REDUCE, wire::kResultBlobPrefix);
}

std::vector<JobId> RetentionQueries::WithUnsyncedBatches() {
  return db_.Column<JobId>(
      "SELECT id FROM jobs WHERE iif(owner IS NULL, kind = ? AND finished IS NULL, "
      "EXISTS (SELECT 1 FROM blob_uses WHERE job = id AND unicode(blob) = ?) AND (finished IS NULL "
      "OR NOT EXISTS (SELECT 1 FROM jobs AS next WHERE next.source = jobs.id))) "
      "AND EXISTS (SELECT 1 FROM batches WHERE job = id) ORDER BY id",
      v1::JOB_KIND_MAP_REDUCE, wire::kResultBlobPrefix);
}

bool RetentionQueries::IsBlobUsed(std::string_view blob) {
  return db_.Scalar("SELECT 1 FROM blob_uses WHERE blob = ? LIMIT 1", blob) != 0;
}

}  // namespace treadle::store
