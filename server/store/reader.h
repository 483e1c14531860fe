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
#include "server/scheduler/job.h"
#include "server/store/job_id.h"
#include "treadle/internal/engine.pb.h"
#include "treadle/v1/job.pb.h"
#include "treadle/v1/service.pb.h"

namespace treadle::store {

class Database;
class Rows;
using scheduler::JobId;

inline constexpr std::string_view kDefaultQueue = "default";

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
  scheduler::Record record;
  bool cancelling = false;
};

// A job's place on a result queue.
struct Delivery {
  std::string queue;
  uint32_t count = 0;
};

class Reader {
 public:
  explicit Reader(Database& db) : db_(db) {}

  // Runs `body`, and returns its NOT_FOUND instead of letting that fail the whole transaction.
  static absl::Status Tolerating(const std::function<absl::Status()>& body);

  // The job with this public id; NOT_FOUND if there is none. So are those that take a JobId, where
  // they return a single thing.
  JobId Resolve(std::string_view public_id);
  v1::Job Status(JobId job);
  // Newest first, from the one before `before`. Failures are cut down to their messages.
  std::vector<v1::Job> List(const v1::ListJobsRequest& filter, JobId before, size_t limit);

  // Empty if the job has expired.
  v1::JobLabel Label(JobId job);
  std::vector<v1::Attempt> EarlierAttempts(JobId job);

  struct Submitted {
    PublicId id;
    std::string digest;
  };
  std::optional<Submitted> FindRequest(std::string_view request_id);

  // The definition, and what earlier attempts have left for the next one.
  internal::Run LoadRun(JobId job);
  std::vector<internal::Checkpoint> Checkpoints(JobId job);
  v1::JobOptions Options(JobId job);
  // After a restart: those that were not durable, or whose parent has failed, count as cancelling.
  void ForEachUnfinished(const std::function<void(Unfinished)>& visit);
  std::vector<std::string> PausedQueues();

  // Whether it has failed, or has been or is being cancelled.
  bool IsDoomed(JobId job);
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

  // The job that has waited longest on a result queue, and that nobody holds.
  std::optional<JobId> NextDeliverable(std::string_view queue);
  std::optional<Delivery> FindDelivery(JobId job);
  // The jobs that were held when the daemon last ran, and until when.
  std::vector<std::pair<JobId, absl::Time>> HeldJobs();

  // The oldest final jobs that no named queue still needs.
  std::vector<JobId> Expirable(absl::Time finished_before, size_t limit);
  // Final jobs that were not durable, and that their session has no more use for.
  std::vector<JobId> Disowned(absl::Time finished_before, size_t limit);
  // Those of its blobs that may not be synced yet: what engines wrote for a job that is not
  // durable,
  // or for an unfinished MapReduce.
  std::vector<std::string> UnsyncedBlobs(JobId job);
  bool IsBlobUsed(std::string_view blob);
  // The jobs with batches that a power cut may have damaged: unfinished MapReduces, and those that
  // are not durable, have results in blobs, and are no finished source. In order.
  std::vector<JobId> WithUnsyncedBatches();
  // The database's size, without its free pages.
  uint64_t UsedBytes();

 protected:
  Database& db_;

 private:
  Rows Require(Rows rows);
};

}  // namespace treadle::store
