#include "server/engine/fibers/watch.h"

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "absl/hash/hash.h"
#include "server/engine/fibers/await.h"

namespace treadle::engine::fibers {
namespace {

struct alignas(64) Bucket {
  std::atomic<size_t> watchers = 0;
  std::mutex mutex;
  // Besides this, only watchers hold a wake-up channel, and they change their hold under the mutex.
  std::unordered_map<const void*, std::shared_ptr<Watch::Wakeup>> wakeups;
};

Bucket& BucketOf(const void* object) {
  static auto& buckets = *new std::array<Bucket, 256>;
  return buckets[absl::HashOf(object) % buckets.size()];
}

}  // namespace

Watch::Watch(const void* object) : object_(object) {
  Bucket& bucket = BucketOf(object);
  const std::scoped_lock lock(bucket.mutex);
  std::shared_ptr<Wakeup>& wakeup = bucket.wakeups[object];
  if (wakeup == nullptr) wakeup = std::make_shared<Wakeup>(1);
  wakeup_ = wakeup;
  ++bucket.watchers;
}

Watch::~Watch() {
  Bucket& bucket = BucketOf(object_);
  const std::scoped_lock lock(bucket.mutex);
  --bucket.watchers;
  // Signals that come close together count as one, and this watcher may have had that.
  wakeup_->TrySend({});
  if (wakeup_.use_count() == 2) bucket.wakeups.erase(object_);
  wakeup_.reset();
}

bool Watch::Retry(const void* object, absl::FunctionRef<bool()> attempt,
                  concurrent::Deadline deadline) {
  const Watch watch(object);
  while (!attempt()) {
    auto signalled = watch.wakeup_->ReceiveCase();
    if (!Await(signalled, deadline, /*job_local=*/false)) return false;
  }
  return true;
}

void Watch::Signal(const void* object) {
  Bucket& bucket = BucketOf(object);
  if (bucket.watchers == 0) return;
  const std::scoped_lock lock(bucket.mutex);
  if (const auto found = bucket.wakeups.find(object); found != bucket.wakeups.end()) {
    found->second->TrySend({});
  }
}

}  // namespace treadle::engine::fibers
