// The jobs whose results have been read, until that is stored. It matters only once the store is
// short of room, so it waits for that, or for a quiet moment. If it is lost, they only stay for
// longer.
#pragma once

#include <deque>

#include "server/concurrent/mutex.h"
#include "server/coordinator/commit_batch.h"
#include "server/store/job_id.h"

namespace treadle::coordinator {

class ReadMarks {
 public:
  explicit ReadMarks(CommitBatch& commits) : commits_(commits) {}

  // Any thread may call these two.
  void Add(const store::PublicId& id);
  size_t size() const;

  // The job is to have another outcome, which nobody has read.
  void Forget(store::JobId job);
  // Puts at most so many in the commit batch.
  void Propose(size_t most = SIZE_MAX);

 private:
  CommitBatch& commits_;
  mutable concurrent::Mutex mutex_;
  std::deque<store::PublicId> ids_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treadle::coordinator
