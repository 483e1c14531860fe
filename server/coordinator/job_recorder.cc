#include "server/coordinator/job_recorder.h"

#include "server/coordinator/translate.h"
#include "server/scheduler/reruns.h"
#include "server/store/retention_queries.h"
#include "server/store/sqlite.h"
#include "server/wire/blob_refs.h"

namespace treadle::coordinator {
namespace {

using concurrent::Clock;
using store::Durability;
using store::Writer;

// How much of each job's log is kept, from its end.
constexpr uint64_t kLogBytes = uint64_t{1} << 20;
constexpr size_t kLogBytesWhenFull = 256;
// A job's row is rewritten as it is delivered, so only so much of a value goes there.
constexpr size_t kShortValueBytes = 512;
constexpr size_t kSmallBatchBytes = 8192;

}  // namespace

void JobRecorder::Record(internal::Report& report, const scheduler::Policy& policy) {
  const JobId job = report.job();
  const Durability as_result = DurabilityOf(policy.durable);
  switch (report.kind_case()) {
    case internal::Report::kBatch:
      return RecordBatch(report, policy);
    case internal::Report::kLog:
      return RecordLog(job, std::move(*report.mutable_log()));
    case internal::Report::kProgress:
      return Add(job, Durability::kWritten, [job, progress = report.progress()](Writer& writer) {
        writer.SetProgress(job, progress.done(), progress.total());
      });
    case internal::Report::kCheckpoint:
      return Add(job, as_result, [job, checkpoint = report.checkpoint()](Writer& writer) {
        writer.AddCheckpoint(job, checkpoint);
      });
    case internal::Report::kCheckpointsOutdated:
      return Add(job, as_result, [this, job](Writer& writer) {
        parts_.retention.Release(writer.Discard({.job = job, .checkpoints = true}));
      });
    case internal::Report::kItemFailed:
      return Add(job, as_result, [job, failure = report.item_failed()](Writer& writer) {
        writer.AddItemFailure(job, failure);
      });
    case internal::Report::kWarning:
      return Add(job, Durability::kWritten,
                 [job, text = report.warning()](Writer& writer) { writer.SetWarning(job, text); });
    default:
      return;
  }
}

void JobRecorder::RecordBatch(internal::Report& report, const scheduler::Policy& policy) {
  const JobId job = report.job();
  const bool is_call = !policy.has_items;
  if (is_call && report.batch().ByteSizeLong() <= kShortValueBytes &&
      wire::BlobIds(report).empty()) {
    short_values_[job] = report.batch().SerializeAsString();
    return;
  }
  // A reader starts with the first batch, and that one's sync keeps its generation from being
  // used again after a power cut. The job's success syncs the rest.
  // So does a call's, whose value counts only then.
  const bool can_wait =
      is_call || (report.sync() == internal::SYNC_BEFORE_SUCCESS && report.batch().position() != 0);
  concurrent::Deadline due = concurrent::Deadline::min();
  if (is_call) {
    due = parts_.pacing.StartDue(Clock::now());
  } else if (report.kept() && report.batch().ByteSizeLong() <= kSmallBatchBytes) {
    due = Pacing::BatchDue(Clock::now());
  }
  Add(
      job, DurabilityOf(policy.durable && !can_wait),
      [job, batch = std::move(*report.mutable_batch())](Writer& writer) {
        writer.AddBatch(job, batch);
      },
      due);
}

void JobRecorder::RecordLog(JobId job, std::string text) {
  uncommitted_log_bytes_ += std::ssize(text);
  Add(job, Durability::kWritten, [this, job, text = std::move(text)](Writer& writer) {
    // While the store is full, a log keeps only its latest lines. Rows are written twice.
    const bool is_full = parts_.space.Now().room < 2 * uncommitted_log_bytes_;
    const size_t kept = is_full ? std::min<size_t>(text.size(), kLogBytesWhenFull) : text.size();
    writer.AppendLog(job, text, kept, is_full ? kLogBytesWhenFull : kLogBytes);
  });
}

void JobRecorder::Record(const scheduler::Persist& persist) {
  Add(
      persist.job, Durability::kWritten,
      [persist](Writer& writer) { writer.Update(persist.job, persist.record); },
      parts_.pacing.StartDue(Clock::now()));
}

void JobRecorder::Record(const scheduler::FailedAttempt& failed) {
  Add(failed.job, Durability::kWritten, [failed](Writer& writer) {
    writer.AddAttempt(failed.job, failed.attempt,
                      FailureOf(failed.outcome).value_or(v1::Failure()));
  });
}

void JobRecorder::Record(const scheduler::PoisonItem& poison) {
  Add(poison.job, Durability::kWritten, [poison](Writer& writer) {
    writer.AddPoisonItem(poison.job, FailureOf(poison.outcome).value_or(v1::Failure()));
  });
}

void JobRecorder::Record(const scheduler::Discard& discard) {
  if (discard.batches) short_values_.erase(discard.job);
  // Their blobs are left to the next sweep, since a client may be fetching one.
  Add(discard.job, Durability::kWritten, [discard](Writer& writer) { writer.Discard(discard); });
}

void JobRecorder::Record(scheduler::Finish finish) {
  const JobId job = finish.job;
  const bool durable = finish.policy.durable;
  finished_.push_back(job);
  auto value = short_values_.extract(job);
  Add(
      job, DurabilityOf(durable),
      [this, it = std::move(finish), value = value ? std::move(value.mapped()) : ""](
          Writer& writer) { WriteFinish(writer, it, value); },
      durable ? parts_.pacing.OutcomeDue(Clock::now()) : concurrent::Deadline::min());
}

void JobRecorder::Add(JobId job, Durability durability, CommitBatch::Write write,
                      concurrent::Deadline due) {
  auto guarded = [this, job, write = std::move(write)](Writer& writer) {
    const absl::Status status = store::CatchingBadRows([&] { write(writer); });
    if (!status.ok()) damaged_.try_emplace(job, status);
  };
  parts_.commits.Add(durability, std::move(guarded), due);
  if (changed_.empty() || changed_.back() != job) changed_.push_back(job);
}

void JobRecorder::WriteFinish(Writer& writer, const scheduler::Finish& finish,
                              std::string_view value) {
  v1::JobState state = StateOf(finish.outcome);
  std::optional<v1::Failure> failure = FailureOf(finish.outcome);
  if (const auto damage = damaged_.find(finish.job); damage != damaged_.end() && !failure) {
    state = v1::JOB_STATE_FAILED;
    failure = FailureFromDamage(damage->second);
  }
  if (finish.policy.has_items) SyncRemainingBlobs(writer, finish);
  writer.Finish(finish.job, finish.record, state, failure, scheduler::QueueEntry::For(finish),
                failure ? "" : value);
  if (!finish.policy.has_items) return KeepForWatchers(writer, finish.job);
  if (!failure && finish.policy.source != 0) {
    scheduler::Deliveries::MarkRead(writer, finish.policy.source);
  }
  parts_.retention.Release(
      writer.Discard(scheduler::DiscardAtFinish(finish, writer.StoredStateOf(finish.job))));
}

// The rows are at hand here, where a watcher would have to read the log for them.
void JobRecorder::KeepForWatchers(store::Reader& reader, JobId call) {
  summaries_.erase(call);  // Of a transaction that has failed.
  if (!parts_.notifier.IsWatched(call)) return;
  if (auto summary = reader.SummaryOf(call); summary && summary->value)
    summaries_[call] = *std::move(summary);
}

// A success has waited for its blobs, unless the job is not durable and yet another's source. Any
// other outcome may come from the daemon, while a MapReduce's batches are still being synced.
void JobRecorder::SyncRemainingBlobs(store::Reader& reader, const scheduler::Finish& finish) {
  const bool needed = finish.policy.durable ? StateOf(finish.outcome) != v1::JOB_STATE_SUCCEEDED
                                            : reader.IsSource(finish.job);
  if (needed)
    store::Require(
        parts_.store.blobs().Sync(store::RetentionQueries(reader).UnsyncedBlobs(finish.job)));
}

bool JobRecorder::IsAwaited() const {
  return !parts_.pacing.IsInFlood(Clock::now()) && parts_.notifier.IsWatched(finished_);
}

void JobRecorder::OnCommit(size_t unfinished_jobs) {
  uncommitted_log_bytes_ = 0;
  parts_.pacing.OnCommit(finished_.size(), unfinished_jobs, Clock::now());
  parts_.notifier.Publish(std::exchange(changed_, {}), std::exchange(summaries_, {}));
  for (const JobId job : std::exchange(finished_, {})) damaged_.erase(job);
}

}  // namespace treadle::coordinator
