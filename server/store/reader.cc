#include "server/store/reader.h"

#include <limits>

#include "server/store/sqlite.h"
#include "server/wire/errors.h"
#include "server/wire/launch.h"

namespace treadle::store {
namespace {

#define TREADLE_SELECT_STATUS                                                               \
  "SELECT id, nonce, kind, state, name, meta, coalesce(inbox, queue), priority, attempts, " \
  "done, total, deliveries, submitted, started, finished, warning, failure, failed_items, " \
  "bundle, options "                                                                        \
  "FROM jobs LEFT JOIN definitions ON job = definition "

#define TREADLE_LIST(owned)                                                                    \
  TREADLE_SELECT_STATUS                                                                        \
  "WHERE id < ?1 AND id >= ?8 AND " owned                                                      \
  " AND ?2 IN (0, state) AND ?3 IN ('', coalesce(inbox, queue)) "                              \
  "AND ?4 IN ('', name) AND (?6 = '' OR instr(lower(printf('%08x-%d %s %s', nonce, id, name, " \
  "coalesce(inbox, queue))), lower(?6))) ORDER BY id DESC LIMIT ?5"

// For a row of `jobs`: its batch, if that is small.
#define TREADLE_SMALL_VALUE \
  "coalesce(value, (SELECT batch FROM batches WHERE job = id AND length(batch) <= 4096))"

void SetTime(int64_t micros, google::protobuf::Timestamp& time) {
  time.set_seconds(micros / 1'000'000);
  time.set_nanos(static_cast<int32_t>(micros % 1'000'000 * 1000));
}

PublicId IdOf(const Rows& row) {
  return {.nonce = static_cast<uint32_t>(row.Int(1)), .job = static_cast<JobId>(row.Int(0))};
}

void SetRuntime(std::string_view stored_options, v1::Job& job) {
  v1::JobOptions options;
  if (!options.ParseFromString(stored_options)) return;
  const bool in_processes = wire::IsInProcesses(options.runtime());
  job.set_runtime(in_processes ? options.runtime() : wire::kThreadsRuntime);
  job.set_runtime_reason(!options.runtime_reason().empty() ? options.runtime_reason()
                         : in_processes                    ? "the job asks for it"
                                                           : "that is the default");
}

v1::Job StatusOf(const Rows& row) {
  v1::Job job;
  job.set_id(IdOf(row).ToString());
  job.set_kind(static_cast<v1::JobKind>(row.Int(2)));
  job.set_state(static_cast<v1::JobState>(row.Int(3)));
  job.set_name(row.Text(4));
  job.set_meta_json(row.Text(5));
  job.set_queue(row.Text(6));
  job.set_priority(static_cast<int32_t>(row.Int(7)));
  job.set_attempts(row.Int(8));
  job.set_done(row.Int(9));
  if (!row.IsNull(10)) job.set_total(row.Int(10));
  job.set_deliveries(row.Int(11));
  job.set_bundle(row.Text(18));
  SetRuntime(row.Text(19), job);
  SetTime(row.Int(12), *job.mutable_submit_time());
  if (!row.IsNull(13)) SetTime(row.Int(13), *job.mutable_start_time());
  if (!row.IsNull(14)) SetTime(row.Int(14), *job.mutable_finish_time());
  job.set_warning(row.Text(15));
  if (!row.IsNull(16) && !job.mutable_failure()->ParseFromString(row.Text(16))) {
    job.mutable_failure()->Clear();
    job.mutable_failure()->set_message("the stored cause of its failure is damaged");
  }
  job.set_failed_items(row.Int(17));
  if (!v1::JobState_IsValid(job.state()) || !v1::JobKind_IsValid(job.kind())) {
    job.set_state(v1::JOB_STATE_FAILED);
    job.set_kind(v1::JOB_KIND_CALL);
    job.mutable_failure()->set_message("the job's stored status is damaged");
  }
  return job;
}

#define TREADLE_RECORD "state, fence, attempts, retries_spent, suspect, strikes"

// From the first six columns.
scheduler::Record RecordOf(const Rows& row) {
  return {.running = row.Int(0) == v1::JOB_STATE_RUNNING,
          .fence = static_cast<uint64_t>(row.Int(1)),
          .attempts = static_cast<uint32_t>(row.Int(2)),
          .retries_spent = static_cast<uint32_t>(row.Int(3)),
          .suspect = row.Int(4) != 0,
          .unproven_crashes = static_cast<uint32_t>(row.Int(5))};
}

scheduler::StoredState::State StateOf(int64_t column) {
  using State = scheduler::StoredState::State;
  if (column == v1::JOB_STATE_SUCCEEDED) return State::kSucceeded;
  if (column == v1::JOB_STATE_FAILED) return State::kFailed;
  return column == v1::JOB_STATE_CANCELLED ? State::kCancelled : State::kUnfinished;
}

#define TREADLE_SELECT_DEFINITION                                           \
  "SELECT " TREADLE_RECORD                                                  \
  ", id, kind, options, queue, bundle, parent, source, owner, cancelling, " \
  "(SELECT state FROM jobs AS p WHERE p.id = parent) "                      \
  "FROM jobs LEFT JOIN definitions ON job = definition "

JobDefinition DefinitionIn(const Rows& row) {
  JobDefinition job{.kind = static_cast<v1::JobKind>(row.Int(7)),
                    .bundle = std::string(row.Text(10)),
                    .parent = static_cast<JobId>(row.Int(11)),
                    .source = static_cast<JobId>(row.Int(12))};
  if (!row.IsNull(13)) job.session = row.Int(13);
  // If they are damaged, that is for LoadRun() to find, which fails this job alone.
  if (!job.options.ParseFromString(row.Text(8))) job.options.Clear();
  job.options.set_queue(row.Text(9));
  return job;
}

Rows FirstRow(Rows rows) {
  if (!rows.Next()) throw Error(wire::JobExpiredError());
  return rows;
}

// SQLite's integers are signed.
uint64_t Clamp(uint64_t value) {
  return std::min<uint64_t>(value, std::numeric_limits<int64_t>::max());
}

}  // namespace

std::optional<JobId> Reader::Find(std::string_view public_id) {
  const std::optional<PublicId> id = PublicId::Parse(public_id);
  return id && Has(*id) ? std::optional(id->job) : std::nullopt;
}

bool Reader::Has(const PublicId& id) {
  return db_.Scalar("SELECT 1 FROM jobs WHERE id = ? AND nonce = ?", id.job, id.nonce) != 0;
}

JobId Reader::LastId() {
  return db_.Scalar(
      "SELECT max(greatest_id, coalesce((SELECT max(id) FROM jobs), 0)) FROM removed");
}

int64_t Reader::DefinitionNumber(JobId job) {
  return db_.Scalar("SELECT definition FROM jobs WHERE id = ?", job);
}

bool Reader::HasExpired(std::string_view public_id) {
  const std::optional<PublicId> id = PublicId::Parse(public_id);
  return id && id->job >= 1 && id->job <= LastId() && DefinitionNumber(id->job) == 0;
}

JobId Reader::Resolve(std::string_view public_id) {
  if (const std::optional<JobId> job = Find(public_id)) return *job;
  throw Error(wire::NoSuchJobError(public_id));
}

v1::Job Reader::Status(JobId job) {
  return StatusOf(FirstRow(db_.Query(TREADLE_SELECT_STATUS "WHERE id = ?", job)));
}

void Reader::Describe(JobId job, bool with_value, v1::WatchJobsResponse::Update& update) {
  const v1::Job& status = *update.mutable_job() = Status(job);
  if (!with_value || status.kind() != v1::JOB_KIND_CALL ||
      status.state() != v1::JOB_STATE_SUCCEEDED) {
    return;
  }
  Rows row = db_.Query("SELECT " TREADLE_SMALL_VALUE " FROM jobs WHERE id = ?", job);
  // A small row may name a large blob, which clients would count as read before they have it.
  if (v1::ResultBatch batch; row.Next() && !row.IsNull(0) && batch.ParseFromString(row.Text(0)) &&
                             !batch.payload().data().has_blob()) {
    update.mutable_value()->Swap(batch.mutable_payload());
  }
}

std::optional<Summary> Reader::SummaryOf(JobId job) {
  Rows row = db_.Query(
      "SELECT id, nonce, finished NOT NULL, iif(kind = ?2 AND state = ?3 AND warning IS "
      "NULL, " TREADLE_SMALL_VALUE
      ", NULL) "
      "FROM jobs WHERE id = ?1",
      job, v1::JOB_KIND_CALL, v1::JOB_STATE_SUCCEEDED);
  if (!row.Next()) return std::nullopt;
  Summary summary{.id = IdOf(row), .is_final = row.Int(2) != 0};
  v1::ResultBatch batch;
  if (row.IsNull(3) || !batch.ParseFromString(row.Text(3))) return summary;
  v1::Payload& it = *batch.mutable_payload();
  if (it.codec() == v1::CODEC_PICKLE && it.data().has_embedded() && it.buffers().empty()) {
    summary.value = {.pickle = std::move(*it.mutable_data()->mutable_embedded()),
                     .python_version = it.python_version()};
  }
  return summary;
}

scheduler::StoredState Reader::StoredStateOf(JobId job) {
  const Rows row = FirstRow(
      db_.Query("SELECT " TREADLE_RECORD ", cancelling, failed_items FROM jobs WHERE id = ?", job));
  return {.state = StateOf(row.Int(0)),
          .record = RecordOf(row),
          .cancel_requested = row.Int(6) != 0,
          .has_failed_items = row.Int(7) != 0,
          .is_source = IsSource(job)};
}

std::vector<v1::Job> Reader::List(const v1::ListJobsRequest& filter, JobId& before, size_t limit) {
  const JobId end = Clamp(before);
  before = filter.session_id() != 0
               ? 0
               : db_.Scalar("SELECT id FROM jobs WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET 2000",
                            end);
  std::vector<v1::Job> jobs;
  Rows rows = db_.Query(filter.session_id() == 0 ? TREADLE_LIST("owner IS NULL AND ?7 = 0")
                                                 : TREADLE_LIST("owner = ?7"),
                        end, filter.state(), filter.queue(), filter.name(), limit, filter.search(),
                        Clamp(filter.session_id()), before);
  while (rows.Next()) {
    v1::Job& job = jobs.emplace_back(StatusOf(rows));
    if (!job.has_failure()) continue;
    job.mutable_failure()->clear_exception();
    job.mutable_failure()->clear_item();
    job.mutable_failure()->clear_traceback();
  }
  return jobs;
}

v1::JobLabel Reader::Label(JobId job) {
  v1::JobLabel label;
  if (Rows row = db_.Query("SELECT id, nonce, name FROM jobs WHERE id = ?", Clamp(job));
      row.Next()) {
    label.set_id(IdOf(row).ToString());
    label.set_name(row.Text(2));
  }
  return label;
}

std::vector<v1::Attempt> Reader::EarlierAttempts(JobId job) {
  std::vector<v1::Attempt> attempts;
  Rows rows = db_.Query(
      "SELECT number, started, ended, failure FROM attempts WHERE job = ? ORDER BY number", job);
  while (rows.Next()) {
    v1::Attempt& attempt = attempts.emplace_back();
    attempt.set_number(rows.Int(0));
    SetTime(rows.Int(1), *attempt.mutable_start_time());
    SetTime(rows.Int(2), *attempt.mutable_end_time());
    rows.Parse(3, *attempt.mutable_failure());
  }
  return attempts;
}

std::optional<Reader::Submitted> Reader::FindRequest(std::string_view request_id) {
  Rows row = db_.Query(
      "SELECT abs(job), nonce, digest FROM definitions CROSS JOIN jobs WHERE request_id = ? "
      "AND id = (SELECT min(id) FROM jobs WHERE id >= abs(job)) AND definition = job",
      request_id);
  if (!row.Next()) return std::nullopt;
  return Submitted{.id = IdOf(row), .digest = std::string(row.Text(2))};
}

internal::Run Reader::LoadRun(JobId job) {
  internal::Run run;
  const Rows row =
      FirstRow(db_.Query("SELECT id, nonce, work, options, owner NOT NULL, arguments "
                         "FROM jobs JOIN definitions ON job = definition WHERE id = ?",
                         job));
  run.set_not_durable(row.Int(4) != 0);
  run.set_public_id(IdOf(row).ToString());
  row.Parse(2, *run.mutable_spec());
  row.Parse(3, *run.mutable_spec()->mutable_options());
  if (!row.IsNull(5)) run.set_arguments(row.Text(5));
  if (run.spec().has_call()) return run;
  if (run.spec().work_case() == v1::JobSpec::WORK_NOT_SET) {
    throw Error(absl::DataLossError("its stored definition is damaged"));
  }

  for (Rows rows = db_.Query(
           "SELECT failure FROM item_failures WHERE job = ? AND condemned = 1 ORDER BY item", job);
       rows.Next();) {
    rows.Parse(0, *run.add_condemned());
  }
  run.set_failed_items(db_.Scalar("SELECT failed_items FROM jobs WHERE id = ?", job));
  if (!run.spec().has_map()) {
    for (internal::Checkpoint& each : Checkpoints(job)) run.add_checkpoints()->Swap(&each);
    return run;
  }

  internal::Run::Range* last = nullptr;
  for (Rows rows = db_.Query("SELECT position, span FROM batches WHERE job = ? ORDER BY 1", job);
       rows.Next();) {
    const auto first = static_cast<uint64_t>(rows.Int(0));
    if (last == nullptr || last->end() != first) {
      last = run.add_finished();
      last->set_first(first);
    }
    last->set_end(first + rows.Int(1));
  }
  return run;
}

std::vector<internal::Checkpoint> Reader::Checkpoints(JobId job) {
  std::vector<internal::Checkpoint> checkpoints;
  for (Rows rows = db_.Query("SELECT checkpoint FROM checkpoints WHERE job = ?", job);
       rows.Next();) {
    rows.Parse(0, checkpoints.emplace_back());
  }
  return checkpoints;
}

v1::JobOptions Reader::Options(JobId job) {
  v1::JobOptions options;
  FirstRow(db_.Query("SELECT options FROM definitions WHERE job = ?", DefinitionNumber(job)))
      .Parse(0, options);
  return options;
}

JobDefinition Reader::Definition(JobId job) {
  return DefinitionIn(FirstRow(db_.Query(TREADLE_SELECT_DEFINITION "WHERE id = ?", job)));
}

void Reader::ForEachUnfinished(absl::FunctionRef<void(const Unfinished&)> visit) {
  Rows rows = db_.Query(TREADLE_SELECT_DEFINITION "WHERE finished IS NULL ORDER BY id");
  while (rows.Next()) {
    visit({.job = static_cast<JobId>(rows.Int(6)),
           .definition = DefinitionIn(rows),
           .record = RecordOf(rows),
           .recovery = {.cancel_requested = rows.Int(14) != 0, .parent = StateOf(rows.Int(15))}});
  }
}

std::vector<std::string> Reader::PausedQueues() {
  return db_.Column<std::string>("SELECT queue FROM paused_queues");
}

bool Reader::IsSource(JobId job) {
  return db_.Scalar("SELECT 1 FROM jobs WHERE source = ? LIMIT 1", job) != 0;
}

uint64_t Reader::Generation(JobId job) {
  return db_.Scalar("SELECT generation FROM jobs WHERE id = ?", job);
}

bool Reader::VisitShortValue(JobId job, absl::FunctionRef<bool(v1::ResultBatch)> visit) {
  Rows row = db_.Query("SELECT value FROM jobs WHERE id = ? AND value NOT NULL", job);
  if (!row.Next()) return false;
  v1::ResultBatch batch;
  row.Parse(0, batch);
  visit(std::move(batch));
  return true;
}

void Reader::ForEachBatch(JobId job, uint64_t position,
                          absl::FunctionRef<bool(v1::ResultBatch)> visit) {
  if (position == 0 && VisitShortValue(job, visit)) return;
  Rows rows =
      db_.Query("SELECT batch FROM batches WHERE job = ? AND position >= ? ORDER BY position", job,
                Clamp(position));
  while (rows.Next()) {
    v1::ResultBatch batch;
    rows.Parse(0, batch);
    if (!visit(std::move(batch))) return;
  }
}

void Reader::ForEachNewBatch(JobId job, BatchCursor& cursor,
                             absl::FunctionRef<bool(v1::ResultBatch)> visit) {
  if (cursor.visited == 0 && VisitShortValue(job, visit)) {
    cursor.visited = 1;
    return;
  }
  // The shorter way: through all jobs' rows since the cursor, or through all of this job's.
  const bool few_since =
      cursor.visited > 0 &&
      db_.Scalar("SELECT max(rowid) FROM batches") - cursor.row <= cursor.visited;
  Rows rows = db_.Query(
      few_since ? "SELECT batch, rowid FROM batches WHERE +job = ? AND rowid > ? ORDER BY rowid"
                : "SELECT batch, rowid FROM batches WHERE job = ? AND +rowid > ? ORDER BY +rowid",
      job, cursor.row);
  while (rows.Next()) {
    v1::ResultBatch batch;
    rows.Parse(0, batch);
    cursor = {.row = rows.Int(1), .visited = cursor.visited + 1};
    if (!visit(std::move(batch))) return;
  }
}

void Reader::ForEachItemFailure(JobId job, uint64_t item,
                                absl::FunctionRef<bool(v1::Failure)> visit) {
  Rows rows = db_.Query(
      "SELECT failure FROM item_failures WHERE job = ? AND condemned = 0 AND item >= ? "
      "ORDER BY item",
      job, Clamp(item));
  while (rows.Next()) {
    v1::Failure failure;
    rows.Parse(0, failure);
    if (!visit(std::move(failure))) return;
  }
}

v1::ReadLogResponse Reader::Log(JobId job, uint64_t offset) {
  v1::ReadLogResponse log;
  Rows rows = db_.Query("SELECT stop, text FROM logs WHERE job = ? AND stop > ? ORDER BY stop", job,
                        Clamp(offset));
  while (rows.Next()) {
    std::string_view text = rows.Text(1);
    if (log.text().empty()) {
      const uint64_t start = rows.Int(0) - text.size();
      log.set_offset(std::max(start, offset));
      text.remove_prefix(log.offset() - start);
    }
    log.mutable_text()->append(text);
  }
  return log;
}

std::vector<JobId> Reader::Deliverable(std::string_view queue, size_t limit) {
  return db_.Column<JobId>(
      "SELECT id FROM jobs WHERE inbox = ? AND held_until IS NULL AND finished NOT NULL "
      "ORDER BY finished LIMIT ?",
      queue, limit);
}

std::vector<JobId> Reader::HeldJobs() {
  return db_.Column<JobId>("SELECT id FROM jobs WHERE held_until NOT NULL");
}

std::optional<scheduler::QueueEntry> Reader::QueueEntryOf(JobId job) {
  Rows row = db_.Query(
      "SELECT inbox, deliveries, token, held_until, was_read FROM jobs "
      "WHERE id = ? AND finished NOT NULL",
      job);
  if (!row.Next()) return std::nullopt;
  scheduler::QueueEntry entry{.queue = std::string(row.Text(0)),
                              .deliveries = static_cast<uint32_t>(row.Int(1)),
                              .token = static_cast<uint64_t>(row.Int(2)),
                              .read = row.Int(4) != 0};
  if (!row.IsNull(3)) entry.held_until.emplace(std::chrono::microseconds(row.Int(3)));
  return entry;
}

uint64_t Reader::UsedBytes() {
  return (db_.Scalar("PRAGMA page_count") - db_.Scalar("PRAGMA freelist_count")) * db_.page_size();
}

}  // namespace treadle::store
