// How Python code waits, be it a fiber, a job's own function, or a thread that a job has started.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "server/concurrent/select.h"

namespace treadle::engine::fibers {

class FiberGroup;

// concurrent::Select, but it throws Interrupted if the code is to stop. `job_local` says that only
// the job's own code can make a case ready; a worker then throws Deadlock if none of that can run.
int Await(std::span<concurrent::Case* const> cases, concurrent::Deadline deadline, bool job_local);

// Returns whether the case was chosen.
inline bool Await(concurrent::Case& only, concurrent::Deadline deadline, bool job_local) {
  concurrent::Case* const cases = &only;
  return Await({&cases, 1}, deadline, job_local) == 0;
}

// That of the running code's job. A worker lends it its slot.
std::shared_ptr<FiberGroup> CurrentFiberGroup();

// Knows whether a channel, or the like, has only ever been used by one job's function and routines.
class JobLocality {
 public:
  // Notes a use by the running code, and returns whether it is still so.
  bool Use();

 private:
  std::atomic<const void*> user_ = nullptr;
};

}  // namespace treadle::engine::fibers
