#include "server/concurrent/wait_group.h"

#include "absl/log/check.h"

namespace treadle::concurrent {

void WaitGroup::Add(size_t count) {
  const std::scoped_lock lock(mutex_);
  count_ += count;
}

bool WaitGroup::Done() {
  const std::scoped_lock lock(mutex_);
  CHECK(count_ > 0) << "WaitGroup::Done without Add";
  if (--count_ > 0) return false;
  waiting_.ClaimAll();
  return true;
}

bool WaitGroup::TryDone() {
  const std::scoped_lock lock(mutex_);
  if (count_ == 0) return false;
  if (--count_ == 0) waiting_.ClaimAll();
  return true;
}

bool WaitGroup::Wait(Deadline deadline) {
  Emptying empty = EmptyCase();
  return Select({&empty}, deadline) != kNoCase;
}

}  // namespace treadle::concurrent
