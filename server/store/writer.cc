#include "server/store/writer.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "server/store/retention_queries.h"
#include "server/store/sqlite.h"
#include "server/wire/blob_refs.h"

namespace treadle::store {
namespace {

template <typename Message>
void CollectBlobs(Rows rows, std::vector<std::string>& blobs) {
  while (rows.Next()) {
    if (Message message; message.ParseFromString(rows.Text(0))) {
      std::ranges::move(wire::BlobIds(message), std::back_inserter(blobs));
    }
  }
}

}  // namespace

void Writer::UseBlobs(JobId job, const std::vector<std::string>& blobs) {
  for (const std::string& blob : blobs) {
    db_.Execute("INSERT OR IGNORE INTO blob_uses VALUES (?, ?)", job, blob);
  }
}

PublicId Writer::Insert(const NewJob& job) {
  thread_local std::mt19937 random(std::random_device{}());
  const PublicId first{.nonce = static_cast<uint32_t>(random()), .job = LastId() + 1};
  const int64_t definition = static_cast<int64_t>(first.job) * (job.series.empty() ? 1 : -1);
  for (size_t i = 0; i < job.count(); ++i) {
    db_.Execute(
        "INSERT INTO jobs (id, nonce, definition, kind, name, queue, priority, total, submitted, "
        "owner, source, arguments) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, 0), ?)",
        first.job + i, first.nonce, definition, job.kind, job.options.name(), job.options.queue(),
        job.options.priority(), job.total, now_, job.session, job.source,
        job.series.empty() ? std::nullopt : std::optional(Bytes{job.series[i]}));
  }
  db_.Execute("INSERT INTO definitions VALUES (?, nullif(?, ''), ?, ?, ?, ?, ?, ?)", definition,
              job.request_id, Bytes{job.digest}, job.meta, job.options, Bytes{job.work}, job.bundle,
              job.parent);
  UseBlobs(static_cast<JobId>(definition), job.blobs);
  return first;
}

void Writer::Update(JobId job, const scheduler::Record& record) {
  db_.Execute(
      "UPDATE jobs SET state = ?2, fence = ?3, started = iif(?4 > attempts, ?8, started), "
      "attempts = ?4, retries_spent = ?5, suspect = ?6, strikes = ?7 WHERE id = ?1",
      job, record.running ? v1::JOB_STATE_RUNNING : v1::JOB_STATE_QUEUED, record.fence,
      record.attempts, record.retries_spent, record.suspect, record.unproven_crashes, now_);
}

void Writer::AddAttempt(JobId job, uint32_t number, v1::Failure failure) {
  failure.clear_exception();
  failure.clear_item();
  db_.Execute(
      "INSERT OR IGNORE INTO attempts SELECT id, ?2, iif(?2 > attempts, ?3, started), "
      "coalesce(finished, ?3), ?4 FROM jobs WHERE id = ?1 AND ?2 > 0",
      job, number, now_, failure);
  db_.Execute("DELETE FROM attempts WHERE job = ? AND number <= ? - 100", job, number);
}

void Writer::SetProgress(JobId job, uint64_t done, uint64_t total) {
  db_.Execute("UPDATE jobs SET done = ?, total = ? WHERE id = ?", done, total, job);
}

void Writer::SetWarning(JobId job, std::string_view warning) {
  db_.Execute("UPDATE jobs SET warning = ? WHERE id = ?", warning, job);
}

void Writer::MarkCancelling(JobId job) {
  db_.Execute("UPDATE jobs SET cancelling = 1 WHERE id = ?", job);
}

void Writer::Finish(JobId job, const scheduler::Record& record, v1::JobState state,
                    const std::optional<v1::Failure>& failure, const scheduler::QueueEntry& entry,
                    std::string_view value) {
  const int64_t changed = db_.Execute(
      "UPDATE jobs SET state = ?2, fence = ?3, started = iif(?4 > attempts, ?6, started), "
      "attempts = ?4, failure = ?5, finished = ?6, inbox = nullif(?7, ''), value = ?8, "
      "done = iif(?5 IS NULL, coalesce(total, done), done) WHERE id = ?1 AND finished IS NULL",
      job, state, record.fence, record.attempts, failure, now_, entry.queue,
      value.empty() ? std::nullopt : std::optional(Bytes{value}));
  if (changed == 0) {
    throw Error(absl::DataLossError(absl::StrCat("job ", job, " has two outcomes")));
  }
  if (entry.read) SetEntry(job, entry);
  if (failure) UseBlobs(job, wire::BlobIds(*failure));
}

void Writer::AcceptChangedFiles(JobId job) {
  v1::JobSpec work;
  for (Rows row = db_.Query("SELECT work FROM definitions WHERE job = ?", job); row.Next();) {
    row.Parse(0, work);
  }
  v1::Source& source = work.has_map() ? *work.mutable_map()->mutable_source()
                                      : *work.mutable_map_reduce()->mutable_source();
  if (!source.files().as_submitted()) return;
  source.mutable_files()->set_as_submitted(false);
  db_.Execute("UPDATE definitions SET work = ?2 WHERE job = ?1", job, work);
}

void Writer::Reopen(JobId job, const scheduler::Record& record) {
  db_.Execute(
      "DELETE FROM batches WHERE job = ?1 AND position IN "
      "(SELECT item FROM item_failures WHERE job = ?1 AND condemned = 0)",
      job);
  db_.Execute("DELETE FROM item_failures WHERE job = ?", job);
  db_.Execute(
      "UPDATE jobs SET cancelling = 0, finished = NULL, failure = NULL, done = 0, "
      "failed_items = 0 WHERE id = ?",
      job);
  SetEntry(job, {});
  Update(job, record);
}

void Writer::DropRequestId(JobId job) {
  db_.Execute("UPDATE definitions SET request_id = NULL WHERE job = ?", job);
}

void Writer::EndSession(std::optional<uint64_t> session) {
  db_.Execute("UPDATE jobs SET owner = 0 WHERE owner BETWEEN ? AND ?", session.value_or(1),
              session.value_or(INT64_MAX));
}

void Writer::Detach(JobId job) { db_.Execute("UPDATE jobs SET owner = 0 WHERE id = ?", job); }

void Writer::SetPaused(std::string_view queue, bool paused) {
  db_.Execute(paused ? "INSERT OR IGNORE INTO paused_queues VALUES (?)"
                     : "DELETE FROM paused_queues WHERE queue = ?",
              queue);
}

std::vector<std::string> Writer::Discard(const scheduler::Discard& discard) {
  using Failures = scheduler::Discard::Failures;
  const JobId job = discard.job;
  std::vector<std::string> blobs;
  if (discard.batches) {
    CollectBlobs<v1::ResultBatch>(
        db_.Query("DELETE FROM batches WHERE job = ? RETURNING batch", job), blobs);
    db_.Execute("UPDATE jobs SET generation = generation + 1 WHERE id = ?", job);
  }
  if (discard.item_failures == Failures::kOutsideCheckpoints) DropFailuresOutsideCheckpoints(job);
  if (discard.item_failures == Failures::kAll) {
    CollectBlobs<v1::Failure>(
        db_.Query("DELETE FROM item_failures WHERE job = ? RETURNING failure", job), blobs);
  }
  if (discard.checkpoints) {
    CollectBlobs<internal::Checkpoint>(
        db_.Query("DELETE FROM checkpoints WHERE job = ? RETURNING checkpoint", job), blobs);
  }
  for (const std::string& blob : blobs) {
    db_.Execute("DELETE FROM blob_uses WHERE job = ? AND blob = ?", job, blob);
  }
  return blobs;
}

void Writer::DropFailuresOutsideCheckpoints(JobId job) {
  std::map<uint64_t, uint64_t> saved{{INT64_MAX, 0}};  // From first to end.
  for (const internal::Checkpoint& checkpoint : Checkpoints(job)) {
    for (const internal::Run::Range& items : checkpoint.items()) saved[items.first()] = items.end();
  }
  uint64_t gap = 0;
  for (const auto& [first, end] : saved) {
    const int64_t dropped = db_.Execute(
        "DELETE FROM item_failures WHERE job = ? AND condemned = 0 AND item >= ? AND item < ?", job,
        gap, first);
    db_.Execute("UPDATE jobs SET failed_items = failed_items - ? WHERE id = ?", dropped, job);
    gap = std::max(gap, end);
  }
}

void Writer::AddCheckpoint(JobId job, const internal::Checkpoint& checkpoint) {
  db_.Execute("INSERT INTO checkpoints VALUES (?, ?)", job, checkpoint);
  UseBlobs(job, wire::BlobIds(checkpoint));
}

void Writer::AddBatch(JobId job, const v1::ResultBatch& batch) {
  db_.Execute("INSERT OR IGNORE INTO batches VALUES (?, ?, ?, ?)", job, batch.position(),
              batch.span(), batch);
  UseBlobs(job, wire::BlobIds(batch));
}

void Writer::AddItemFailure(JobId job, const v1::Failure& failure) {
  const int64_t added = db_.Execute("INSERT OR IGNORE INTO item_failures VALUES (?, 0, ?, ?)", job,
                                    failure.item_index(), failure);
  db_.Execute("UPDATE jobs SET failed_items = failed_items + ? WHERE id = ?", added, job);
  UseBlobs(job, wire::BlobIds(failure));
  if (db_.Scalar("SELECT kind FROM jobs WHERE id = ?", job) != v1::JOB_KIND_MAP) return;
  v1::ResultBatch batch;
  batch.set_position(failure.item_index());
  batch.set_span(1);
  if (Options(job).on_error() == v1::ON_ERROR_RETURN) {
    *batch.mutable_failure() = failure;
    batch.mutable_failure()->clear_item();
  }
  AddBatch(job, batch);
}

void Writer::AddPoisonItem(JobId job, const v1::Failure& failure) {
  db_.Execute("INSERT OR IGNORE INTO item_failures VALUES (?, 1, ?, ?)", job, failure.item_index(),
              failure);
}

void Writer::AppendLog(JobId job, std::string_view text, size_t stored, uint64_t keep) {
  if (text.empty()) return;
  const uint64_t stop = db_.Scalar("SELECT max(stop) FROM logs WHERE job = ?", job) + text.size();
  db_.Execute("INSERT INTO logs VALUES (?, ?, ?)", job, stop,
              Bytes{text.substr(text.size() - stored)});
  if (stop > keep) db_.Execute("DELETE FROM logs WHERE job = ? AND stop <= ?", job, stop - keep);
}

void Writer::SetEntry(JobId job, const scheduler::QueueEntry& entry) {
  std::optional<int64_t> held_until;
  if (entry.held_until) held_until = entry.held_until->time_since_epoch().count();
  db_.Execute(
      "UPDATE jobs SET inbox = nullif(?2, ''), deliveries = ?3, token = ?4, held_until = ?5, "
      "was_read = ?6, disposable = iif(?7, coalesce(disposable, ?8), NULL) WHERE id = ?1",
      job, entry.queue, entry.deliveries, entry.token, held_until, entry.read, entry.disposable(),
      now_);
}

std::vector<std::string> Writer::Remove(JobId job) {
  RetentionQueries queries(*this);
  std::vector<std::string> blobs = queries.BlobsOf(job);
  const int64_t definition = DefinitionNumber(job);
  for (const char* sql :
       {"DELETE FROM jobs WHERE id = ?", "DELETE FROM definitions WHERE job = ?",
        "DELETE FROM batches WHERE job = ?", "DELETE FROM item_failures WHERE job = ?",
        "DELETE FROM attempts WHERE job = ?", "DELETE FROM logs WHERE job = ?",
        "DELETE FROM checkpoints WHERE job = ?", "DELETE FROM blob_uses WHERE job = ?",
        "UPDATE removed SET greatest_id = ?1 WHERE greatest_id < ?1"}) {
    db_.Execute(sql, job);
  }
  const bool ends_series =
      definition < 0 && db_.Scalar("SELECT definition FROM jobs WHERE id >= ? ORDER BY id LIMIT 1",
                                   -definition) != definition;
  if (ends_series) {
    std::ranges::move(queries.BlobsOf(static_cast<JobId>(definition)), std::back_inserter(blobs));
    db_.Execute("DELETE FROM definitions WHERE job = ?", definition);
    db_.Execute("DELETE FROM blob_uses WHERE job = ?", definition);
  }
  return blobs;
}

bool Writer::Shrink(int64_t disk_room) {
  if (db_.Scalar("PRAGMA freelist_count") == 0) return false;
  // Each page that goes may put a few in the log, which must fit on the disk.
  const int64_t pages = disk_room / 4 / db_.page_size();
  db_.Script(
      absl::StrCat("PRAGMA incremental_vacuum(", std::clamp<int64_t>(pages, 32, INT32_MAX), ")"));
  return true;
}

}  // namespace treadle::store
