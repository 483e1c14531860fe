// The queries on what jobs hold in the store: which may be removed, how much room each takes, and
// which blobs are in use or not yet synced.
//
//   store.Read([&](Reader& reader) { used = RetentionQueries(reader).IsBlobUsed(id); });
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "server/store/reader.h"

namespace treadle::store {

class RetentionQueries {
 public:
  explicit RetentionQueries(Reader& reader) : db_(reader.db_) {}

  // None of the next four returns the source of an unfinished job.

  // The oldest final jobs that no named queue still needs.
  std::vector<JobId> Expirable(absl::Time finished_before, size_t limit);
  // Those that have been free to go for longest, since before that time.
  std::vector<JobId> Disposable(absl::Time before, size_t limit);
  // Final jobs that were not durable, and that their session has no more use for.
  std::vector<JobId> Detached(absl::Time finished_before, size_t limit);
  // The latest final jobs; with `but_children`, without those whose parent is unfinished.
  std::vector<JobId> Finished(bool but_children, size_t limit);

  std::vector<std::string> BlobsOf(JobId job);
  // The size of its input and its result, as far as they are in the database.
  uint64_t RowBytes(JobId job);
  // Those of its blobs that may not be synced yet: what engines wrote for a job that is not
  // durable, or for an unfinished MapReduce.
  std::vector<std::string> UnsyncedBlobs(JobId job);
  bool IsBlobUsed(std::string_view blob);
  // The jobs with batches that a power cut may have damaged: unfinished MapReduces, and those that
  // are not durable, have results in blobs, and are no finished source. In order.
  std::vector<JobId> WithUnsyncedBatches();

 private:
  Database& db_;
};

}  // namespace treadle::store
