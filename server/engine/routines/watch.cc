#include "server/engine/routines/watch.h"

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "absl/hash/hash.h"
#include "server/engine/routines/await.h"

namespace treadle::engine::routines {
namespace {

struct alignas(64) Bucket {
  std::atomic<size_t> watchers = 0;
  std::mutex mutex;
  // Besides this, only watchers hold a bell, and they change their hold under the mutex.
  std::unordered_map<const void*, std::shared_ptr<Watch::Bell>> bells;
};

Bucket& BucketOf(const void* object) {
  static auto& buckets = *new std::array<Bucket, 256>;
  return buckets[absl::HashOf(object) % buckets.size()];
}

}  // namespace

Watch::Watch(const void* object) : object_(object) {
  Bucket& bucket = BucketOf(object);
  const std::scoped_lock lock(bucket.mutex);
  std::shared_ptr<Bell>& bell = bucket.bells[object];
  if (bell == nullptr) bell = std::make_shared<Bell>(1);
  bell_ = bell;
  ++bucket.watchers;
}

Watch::~Watch() {
  Bucket& bucket = BucketOf(object_);
  const std::scoped_lock lock(bucket.mutex);
  --bucket.watchers;
  // Signals that come close together count as one, and this watcher may have had that.
  bell_->TrySend({});
  if (bell_.use_count() == 2) bucket.bells.erase(object_);
  bell_.reset();
}

bool Watch::Retry(const void* object, absl::FunctionRef<bool()> attempt,
                  concurrent::Deadline deadline) {
  const Watch watch(object);
  while (!attempt()) {
    auto signalled = watch.bell_->ReceiveCase();
    if (!Await(signalled, deadline, /*on_kin=*/false)) return false;
  }
  return true;
}

void Watch::Signal(const void* object) {
  Bucket& bucket = BucketOf(object);
  if (bucket.watchers == 0) return;
  const std::scoped_lock lock(bucket.mutex);
  if (const auto found = bucket.bells.find(object); found != bucket.bells.end()) {
    found->second->TrySend({});
  }
}

}  // namespace treadle::engine::routines
