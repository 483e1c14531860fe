// Counts unfinished work, as in Go. Any thread may call any method.
//
//   WaitGroup group;
//   group.Add();
//   std::jthread worker([&] { Work(); group.Done(); });
//   group.Wait();
#pragma once

#include <cstddef>
#include <mutex>

#include "server/concurrent/select.h"

namespace treadle::concurrent {

class WaitGroup {
 public:
  class Emptying final : public Case {
   private:
    friend WaitGroup;
    explicit Emptying(WaitGroup& group) : Case(group.mutex_, group.waiting_), group_(group) {}
    bool TryLocked() override { return group_.count_ == 0; }
    WaitGroup& group_;
  };

  void Add(size_t count = 1);
  // Returns whether this brought the count to zero. Calling it at zero aborts the process.
  bool Done();
  // Returns false, having done nothing, if the count is zero.
  bool TryDone();

  // Waits until the count is zero, or until `deadline`. Returns whether it was zero.
  bool Wait(Deadline deadline = kNever);
  // A case for Select, ready when the count is zero.
  Emptying EmptyCase() { return Emptying(*this); }

 private:
  std::mutex mutex_;
  size_t count_ = 0;
  WaitList waiting_;
};

}  // namespace treadle::concurrent
