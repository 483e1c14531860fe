// Every query on the store. A Reader exists only inside Store::Read() or Store::Write(), which
// catch what its methods throw.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/scheduler/deliveries.h"
#include "server/scheduler/events.h"
#include "server/scheduler/reopening.h"
#include "server/store/job_id.h"
#include "treadle/internal/engine.pb.h"
#include "treadle/v1/job.pb.h"
#include "treadle/v1/service.pb.h"

namespace treadle::store {

class Database;
class Rows;
using scheduler::JobId;

inline bool IsFinal(v1::JobState state) { return state >= v1::JOB_STATE_SUCCEEDED; }

// What the scheduler needs of a job that is not final.
struct Unfinished {
  JobId job = 0;
  v1::JobKind kind = v1::JOB_KIND_UNSPECIFIED;
  v1::JobOptions options;
  std::string bundle;
  JobId parent = 0;
  JobId source = 0;
  bool durable = true;
  uint64_t session = 0;
  scheduler::Record record;
};

// All that most who wait for a job need to know.
struct Brief {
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

  // Runs `body`. If a row that it needs is gone or damaged, returns that instead of letting it fail
  // the whole transaction.
  static absl::Status Tolerating(const std::function<absl::Status()>& body);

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
  std::optional<Brief> BriefOf(JobId job);
  // See `jobs.definition` in schema.cc. Zero if the job is gone.
  int64_t DefinitionNumber(JobId job);
  scheduler::Standing StandingOf(JobId job);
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
  Unfinished Definition(JobId job);
  void ForEachUnfinished(
      const std::function<void(Unfinished, scheduler::Admitted::Recovery)>& visit);
  std::vector<std::string> PausedQueues();

  // Whether a job that is still kept has it as its source.
  bool IsSource(JobId job);
  uint64_t Generation(JobId job);
  // Each of these visits rows in order until `visit` returns false.
  void ForEachBatch(JobId job, uint64_t position,
                    const std::function<bool(v1::ResultBatch)>& visit);
  struct BatchCursor {
    int64_t row = 0;  // Of the last that was visited.
    int64_t visited = 0;
  };
  // In the order of their storing, from the one after `cursor`, which it moves on.
  void ForEachNewBatch(JobId job, BatchCursor& cursor,
                       const std::function<bool(v1::ResultBatch)>& visit);
  void ForEachItemFailure(JobId job, uint64_t item, const std::function<bool(v1::Failure)>& visit);
  uint64_t FailedItems(JobId job);
  // The text that is kept from `offset` on.
  v1::ReadLogResponse Log(JobId job, uint64_t offset);

  // The jobs that have waited longest on a result queue, and that nobody holds.
  std::vector<JobId> Deliverable(std::string_view queue, size_t limit);
  std::vector<JobId> HeldJobs();
  // None if the job is unfinished, or gone.
  std::optional<scheduler::QueueEntry> QueueEntryOf(JobId job);

  // The oldest final jobs that no named queue still needs.
  std::vector<JobId> Expirable(absl::Time finished_before, size_t limit);
  // Those that have been free to go for longest, since before that time.
  std::vector<JobId> Disposable(absl::Time before, size_t limit);
  // Final jobs that were not durable, and that their session has no more use for.
  std::vector<JobId> Disowned(absl::Time finished_before, size_t limit);
  // The latest final jobs; with `but_children`, without those whose parent is unfinished.
  std::vector<JobId> Finished(bool but_children, size_t limit);
  std::vector<std::string> BlobsOf(JobId job);
  // Those of its input and its result that are in the database.
  uint64_t RowBytes(JobId job);
  // Those of its blobs that may not be synced yet: what engines wrote for a job that is not
  // durable, or for an unfinished MapReduce.
  std::vector<std::string> UnsyncedBlobs(JobId job);
  bool IsBlobUsed(std::string_view blob);
  // The jobs with batches that a power cut may have damaged: unfinished MapReduces, and those that
  // are not durable, have results in blobs, and are no finished source. In order.
  std::vector<JobId> WithUnsyncedBatches();
  // The database's size, without its free pages.
  uint64_t UsedBytes();

 protected:
  // The greatest that any job has had.
  JobId LastId();

  Database& db_;

 private:
  static Rows Require(Rows rows);
  // Returns whether the job's own row has its batch.
  bool VisitShortValue(JobId job, const std::function<bool(v1::ResultBatch)>& visit);
};

}  // namespace treadle::store
