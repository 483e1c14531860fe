#include "server/engine/core/waiting_writes.h"

#include <algorithm>

#include "server/engine/core/job.h"

namespace treadle::engine {
namespace {

// Each has a thread.
constexpr size_t kMostWaitingWrites = 64;
constexpr uint64_t kMostWaitingBytes = uint64_t{32} << 20;

uint64_t ShareOf(uint64_t memory_limit, uint64_t divisor, uint64_t at_most) {
  return memory_limit == 0 ? at_most : std::min(at_most, memory_limit / divisor);
}

}  // namespace

WaitingWrites::Entry::Entry(WaitingWrites& writes, const Job& job, uint64_t bytes)
    : writes_(writes), group_(JobGroup::Of(job)), job_(job.id()), bytes_(bytes) {
  const MutexLock lock(writes_.mutex_);
  writes_.jobs_by_group_[group_].insert(job_);
  ++writes_.writes_;
  writes_.bytes_ += bytes_;
  writes_.UpdateHoldLocked();
}

WaitingWrites::Entry::~Entry() {
  const MutexLock lock(writes_.mutex_);
  std::multiset<uint64_t>& jobs = writes_.jobs_by_group_[group_];
  jobs.erase(jobs.find(job_));
  if (jobs.empty()) writes_.jobs_by_group_.erase(group_);
  --writes_.writes_;
  writes_.bytes_ -= bytes_;
  writes_.UpdateHoldLocked();
}

WaitingWrites::WaitingWrites(Dispatcher& dispatcher, size_t workers, uint64_t memory_limit)
    : dispatcher_(dispatcher),
      for_their_groups_{.least_writes = workers,
                        .most_writes = kMostWaitingWrites,
                        .most_bytes = ShareOf(memory_limit, 32, kMostWaitingBytes)},
      for_all_{.least_writes = 2 * workers,
               .most_writes = (4 * kMostWaitingWrites) + workers,
               .most_bytes = ShareOf(memory_limit, 8, 16 * kMostWaitingBytes)} {}

bool WaitingWrites::IsReachedLocked(const Bound& bound) const {
  return writes_ >= bound.least_writes &&
         (writes_ >= bound.most_writes || bytes_ >= bound.most_bytes);
}

void WaitingWrites::UpdateHoldLocked() {
  HeldJobs hold;
  if (IsReachedLocked(for_their_groups_)) {
    for (const auto& [group, jobs] : jobs_by_group_) hold.groups[group] = *jobs.begin();
    hold.all = IsReachedLocked(for_all_);
  }
  if (std::exchange(hold_, hold) != hold) dispatcher_.SetHold(std::move(hold));
}

}  // namespace treadle::engine
