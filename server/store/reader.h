// The queries on jobs and their results. A Reader exists only inside Store::Read() or
// Store::Write(), which catch what its methods throw.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/scheduler/deliveries.h"
#include "server/scheduler/events.h"
#include "server/store/job_id.h"
#include "treadle/internal/engine.pb.h"
#include "treadle/v1/job.pb.h"
#include "treadle/v1/service.pb.h"

namespace treadle::store {

class Database;
using scheduler::JobId;

inline bool IsFinal(v1::JobState state) { return state >= v1::JOB_STATE_SUCCEEDED; }

// The part of a job that decides how it is scheduled. It never changes.
struct JobDefinition {
  v1::JobKind kind = v1::JOB_KIND_UNSPECIFIED;
  v1::JobOptions options;  // With its queue named, and without its meta.
  std::string bundle;
  JobId parent = 0;
  JobId source = 0;
  uint32_t lane_member = 0;  // It is not stored, since no lane outlasts its daemon.
  // Unset if the job is durable. Zero once its session has no more use for it.
  std::optional<uint64_t> session;
};

// A job as an earlier daemon has left it.
struct Unfinished {
  JobId job = 0;
  JobDefinition definition;
  scheduler::Record record;
  scheduler::Admitted::Recovery recovery;
};

// As much of a job's status as most of its watchers need.
struct Summary {
  // A call's value that is small, and needs nothing else to load.
  struct Value {
    std::string pickle;
    std::string python_version;
  };

  PublicId id;
  bool is_final = false;
  std::optional<Value> value;  // Only if it has succeeded, without a warning.
};

class Reader {
 public:
  explicit Reader(Database& db) : db_(db) {}

  // The job with this public id; NOT_FOUND if there is none. So are those that take a JobId, where
  // they return a single thing.
  JobId Resolve(std::string_view public_id);
  std::optional<JobId> Find(std::string_view public_id);
  bool Has(const PublicId& id);
  // Whether such a job has been here, as far as can be told without its row.
  bool HasExpired(std::string_view public_id);
  v1::Job Status(JobId job);
  // With the value of a call that has succeeded, if that is small and wanted.
  void Describe(JobId job, bool with_value, v1::WatchJobsResponse::Update& update);
  // None if the job is gone.
  std::optional<Summary> SummaryOf(JobId job);
  // See `jobs.definition` in schema.cc. Zero if the job is gone.
  int64_t DefinitionNumber(JobId job);
  scheduler::StoredState StoredStateOf(JobId job);
  // Newest first, from the one before `before`. Failures are cut down to their messages. It looks
  // at a few thousand jobs, since a long snapshot would keep the log from starting over; and moves
  // `before` past those, to zero if they were the last.
  std::vector<v1::Job> List(const v1::ListJobsRequest& filter, JobId& before, size_t limit);

  // Empty if the job has expired.
  v1::JobLabel Label(JobId job);
  std::vector<v1::Attempt> EarlierAttempts(JobId job);

  struct Submitted {
    PublicId id;  // For a series, the first, even if that one has expired.
    std::string digest;
  };
  std::optional<Submitted> FindRequest(std::string_view request_id);

  // The definition, and what earlier attempts have left for the next one.
  internal::Run LoadRun(JobId job);
  std::vector<internal::Checkpoint> Checkpoints(JobId job);
  v1::JobOptions Options(JobId job);
  JobDefinition Definition(JobId job);
  void ForEachUnfinished(absl::FunctionRef<void(const Unfinished&)> visit);
  std::vector<std::string> PausedQueues();

  // Whether a job that is still kept has it as its source.
  bool IsSource(JobId job);
  uint64_t Generation(JobId job);
  // Each of these visits rows in order until `visit` returns false.
  void ForEachBatch(JobId job, uint64_t position, absl::FunctionRef<bool(v1::ResultBatch)> visit);
  struct BatchCursor {
    int64_t row = 0;  // Of the last that was visited.
    int64_t visited = 0;
  };
  // In the order of their storing, from the one after `cursor`, which it moves on.
  void ForEachNewBatch(JobId job, BatchCursor& cursor,
                       absl::FunctionRef<bool(v1::ResultBatch)> visit);
  void ForEachItemFailure(JobId job, uint64_t item, absl::FunctionRef<bool(v1::Failure)> visit);
  // The text that is kept from `offset` on.
  v1::ReadLogResponse Log(JobId job, uint64_t offset);

  // The jobs that have waited longest on a result queue, and that nobody holds.
  std::vector<JobId> Deliverable(std::string_view queue, size_t limit);
  std::vector<JobId> HeldJobs();
  // None if the job is unfinished, or gone.
  std::optional<scheduler::QueueEntry> QueueEntryOf(JobId job);

  // The database's size, without its free pages.
  uint64_t UsedBytes();

 protected:
  // The greatest that any job has had.
  JobId LastId();

  Database& db_;

 private:
  friend class RetentionQueries;

  // Returns whether the job's own row has its batch.
  bool VisitShortValue(JobId job, absl::FunctionRef<bool(v1::ResultBatch)> visit);
};

}  // namespace treadle::store
