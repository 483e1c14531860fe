// Bounds the memory of the results and spills that wait for room in the store. Their workers have
// given up their slots, so other jobs would otherwise go on making more. Any thread may call any
// method.
//
//   const WaitingWrites::Entry waiting(host.waiting_writes, job, bytes.size());
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>

#include "server/engine/core/dispatcher.h"
#include "server/engine/core/task.h"

namespace treadle::engine {

class WaitingWrites {
 public:
  // One write, for as long as this lives.
  class Entry {
   public:
    Entry(WaitingWrites& writes, const Job& job, uint64_t bytes);
    ~Entry();
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

   private:
    WaitingWrites& writes_;
    const JobGroup group_;
    const uint64_t job_;
    const uint64_t bytes_;
  };

  // A `memory_limit` of zero is none.
  WaitingWrites(Dispatcher& dispatcher, size_t workers, uint64_t memory_limit);

 private:
  struct Bound {
    // Fewer writes than this are within it, whatever their size.
    size_t least_writes = 0;
    size_t most_writes = 0;
    uint64_t most_bytes = 0;
  };

  bool IsReachedLocked(const Bound& bound) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateHoldLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Dispatcher& dispatcher_;
  // From the first, the groups that have a write waiting get no turns. From the second, none does.
  const Bound for_their_groups_;
  const Bound for_all_;

  concurrent::Mutex mutex_;
  std::map<JobGroup, std::multiset<uint64_t>> jobs_by_group_
      ABSL_GUARDED_BY(mutex_);  // Once for each write.
  size_t writes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  HeldJobs hold_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treadle::engine
