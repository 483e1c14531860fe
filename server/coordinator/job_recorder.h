// Turns what engines report of a job, and what the scheduler decides for it, into writes; and tells
// the job's watchers once those are committed. For the coordinator's thread only.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/coordinator/commit_batch.h"
#include "server/coordinator/notifier.h"
#include "server/coordinator/pacing.h"
#include "server/coordinator/retention.h"

namespace treadle::coordinator {

class JobRecorder {
 public:
  struct Parts {
    store::Store& store;
    CommitBatch& commits;
    Notifier& notifier;
    Pacing& pacing;
    Retention& retention;
    Space& space;
  };

  explicit JobRecorder(const Parts& parts) : parts_(parts) {}

  // For a job's current attempt. It ignores the kinds of report that have nothing to store.
  void Record(internal::Report& report, const scheduler::Policy& policy);
  void Record(const scheduler::Persist& persist);
  void Record(scheduler::Finish finish);
  void Record(const scheduler::FailedAttempt& failed);
  void Record(const scheduler::PoisonItem& poison);
  void Record(const scheduler::Discard& discard);

  // Whether a watcher waits for an outcome that is not committed yet.
  bool IsAwaited() const;
  // All that has been recorded is committed.
  void OnCommit(size_t unfinished_jobs);

 private:
  void Add(JobId job, store::Durability durability, CommitBatch::Write write,
           concurrent::Deadline due = concurrent::Deadline::min());
  void RecordBatch(internal::Report& report, const scheduler::Policy& policy);
  void RecordLog(JobId job, std::string text);
  void WriteFinish(store::Writer& writer, const scheduler::Finish& finish, std::string_view value);
  void KeepForWatchers(store::Reader& reader, JobId call);
  void SyncRemainingBlobs(store::Reader& reader, const scheduler::Finish& finish);

  const Parts parts_;
  // Unfinished jobs for which a write has met a damaged row. They cannot succeed.
  std::map<JobId, absl::Status> damaged_;
  // The serialized batches of calls, if they are short, until they are stored with the outcome.
  absl::flat_hash_map<JobId, std::string> short_values_;

  // Waiting for the commit.
  std::vector<JobId> changed_;
  std::vector<JobId> finished_;
  int64_t uncommitted_log_bytes_ = 0;
  Notifier::Summaries summaries_;
};

}  // namespace treadle::coordinator
