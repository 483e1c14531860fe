// The room in the store that the daemon has given this engine. Any thread may call any method.
#pragma once

#include <cstdint>
#include <map>
#include <variant>

#include "server/concurrent/channel.h"
#include "server/concurrent/mutex.h"
#include "server/engine/core/link.h"

namespace treadle::engine {

class Job;

class Credit {
 public:
  explicit Credit(Link& link) : link_(link) {}

  void Add(const internal::Credit& credit);
  // Takes some, for the job to write. A worker waits for it, without its slot if that takes long,
  // and gets false if the job is stopped first. Any other thread has duties that cannot wait, and
  // takes it all the same.
  bool Take(const Job& job, uint64_t bytes);
  // Gives back all that is in hand, and `taken`, since the disk turns out not to have it.
  void GiveBack(uint64_t taken);

 private:
  Link& link_;
  concurrent::Mutex mutex_;
  uint64_t balance_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t last_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, concurrent::Channel<std::monostate>*> waiting_
      ABSL_GUARDED_BY(mutex_);  // By ticket.
};

}  // namespace treadle::engine
