// Every change to the store. A Writer exists only inside Store::Write().
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/clock.h"
#include "server/store/reader.h"

namespace treadle::store {

// A checked submission, made ready for insertion off the writing thread.
struct NewJob : JobDefinition {
  // How many jobs it stands for.
  size_t count() const { return std::max<size_t>(series.size(), 1); }

  std::string request_id;  // May be empty.
  std::string digest;
  std::string meta;
  v1::JobSpec spec;                 // Without its options.
  std::string work;                 // The same, serialized.
  std::vector<std::string> series;  // The arguments of each call, if it is a series.
  bool rerun = false;
  std::string source_id;  // If another job's result is its input; `source` is found from this.
  std::optional<uint64_t> total;
  std::vector<std::string> blobs;
};

// It applies what the scheduler has decided, and has no rules of its own.
class Writer final : public Reader, public scheduler::Deliveries::Table {
 public:
  using Reader::Reader;

  // For a series it returns the first id. The others have the same nonce, and the next numbers.
  PublicId Insert(const NewJob& job);
  void Update(JobId job, const scheduler::Record& record);
  // Notes why an attempt has ended without being the job's outcome. Only the last hundred stay.
  void AddAttempt(JobId job, uint32_t number, v1::Failure failure);
  void SetProgress(JobId job, uint64_t done, uint64_t total);
  void SetWarning(JobId job, std::string_view warning);
  void MarkCancelling(JobId job);
  // Records the outcome. A job that is final already is an error: no job has two outcomes.
  // `value` is a call's serialized batch, which names no blob, in place of AddBatch().
  void Finish(JobId job, const scheduler::Record& record, v1::JobState state,
              const std::optional<v1::Failure>& failure, const scheduler::QueueEntry& entry,
              std::string_view value = {});
  // Takes away a job's outcome, its place on a result queue, and its failed items.
  void Reopen(JobId job, const scheduler::Record& record);
  // Lets it read its input files even if they have changed since its submission.
  void AcceptChangedFiles(JobId job);
  // Frees the job's request id for another job.
  void DropRequestId(JobId job);
  // Lets the session's jobs, or those of all sessions, expire soon.
  void EndSession(std::optional<uint64_t> session);
  // The same for one job.
  void Detach(JobId job);
  void SetPaused(std::string_view queue, bool paused);

  // Returns the blobs that the job no longer uses. Dropping batches starts a new generation.
  std::vector<std::string> Discard(const scheduler::Discard& discard);
  void AddCheckpoint(JobId job, const internal::Checkpoint& checkpoint);
  void AddBatch(JobId job, const v1::ResultBatch& batch);
  // For a map, this also adds the batch that takes the item's place.
  void AddItemFailure(JobId job, const v1::Failure& failure);
  void AddPoisonItem(JobId job, const v1::Failure& failure);
  // Stores the last `stored` bytes of `text`. Of the whole log, only about the last `keep` stay.
  void AppendLog(JobId job, std::string_view text, size_t stored, uint64_t keep);

  std::optional<scheduler::QueueEntry> Entry(JobId job) override { return QueueEntryOf(job); }
  void SetEntry(JobId job, const scheduler::QueueEntry& entry) override;

  // Returns the blobs that it used. Those that a series shares go with the last of its calls.
  std::vector<std::string> Remove(JobId job);
  // Gives free pages back to the file system, fewer if it has little room. Returns whether there
  // were any.
  bool Shrink(int64_t disk_room);

 private:
  void DropFailuresOutsideCheckpoints(JobId job);
  void UseBlobs(JobId job, const std::vector<std::string>& blobs);

  const int64_t now_ = absl::ToUnixMicros(absl::Now());
};

}  // namespace treadle::store
