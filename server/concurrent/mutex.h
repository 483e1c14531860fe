// std::mutex and a lock for it, with the annotations by which Clang checks their use.
//
//   concurrent::Mutex mutex_;
//   int count_ ABSL_GUARDED_BY(mutex_) = 0;
//
//   const concurrent::MutexLock lock(mutex_);
#pragma once

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace treadle::concurrent {

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

// Holds any annotated mutex until its end, except between unlock() and lock().
template <typename Lockable>
class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Lockable& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }

 private:
  std::unique_lock<Lockable> lock_;
};

}  // namespace treadle::concurrent
