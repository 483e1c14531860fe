// Lets a fiber wait for a lock or a queue of the standard library, which knows nothing of fibers.
#pragma once

#include <memory>
#include <variant>

#include "absl/functional/function_ref.h"
#include "server/concurrent/channel.h"

namespace treadle::engine::fibers {

class Watch {
 public:
  using Wakeup = concurrent::Channel<std::monostate>;

  // Calls `attempt`, and again after each Signal() for `object`, until it returns true or
  // `deadline` passes. Returns which. It waits and throws as Await() does.
  static bool Retry(const void* object, absl::FunctionRef<bool()> attempt,
                    concurrent::Deadline deadline);
  // Wakes one of those who wait for `object`. With none, it costs one load. Any thread may call it.
  static void Signal(const void* object);

  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

 private:
  // No Signal() for `object` that comes after this is lost.
  explicit Watch(const void* object);
  ~Watch();

  const void* const object_;
  std::shared_ptr<Wakeup> wakeup_;
};

}  // namespace treadle::engine::fibers
