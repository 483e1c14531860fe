// Waits for descriptors on behalf of one carrier's fibers.
#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "server/concurrent/select.h"
#include "server/posix/descriptor.h"

namespace treadle::engine::fibers {

// But for Wake() and NotifyClosed(), only one thread may use it. None of this needs the
// interpreter.
class Poller {
  struct Watch {
    concurrent::WaitList readers;
    concurrent::WaitList writers;
  };

 public:
  // A case for Select: `fd` can be read, or written, or has failed. It may come in vain.
  class Readiness final : public concurrent::Case {
   public:
    Readiness(Poller& poller, int fd, bool writing);
    ~Readiness() { --poller_.cases_; }

   private:
    bool TryLocked() override;

    Poller& poller_;
    const int fd_;
    const bool writing_;
  };

  // Throws std::system_error if the process has no descriptors left.
  Poller();

  bool watching() const { return cases_ > 0; }
  // Waits for events or Wake(), but not past `deadline`, and wakes those who wait for them.
  void Poll(concurrent::Deadline deadline);
  void Wake();
  // Wakes those who wait for `fd`, which has been closed: epoll forgets it without a word.
  void NotifyClosed(int fd);

 private:
  concurrent::WaitList& ListOf(int fd, bool writing);
  bool Arm(int fd, bool reading, bool writing);

  posix::Fd epoll_;
  posix::Fd wakeup_;
  std::mutex mutex_;  // For `watches_`.
  std::unordered_map<int, Watch> watches_;
  size_t cases_ = 0;
};

}  // namespace treadle::engine::fibers
