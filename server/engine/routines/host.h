// What routines need of whatever runs them. Each build of the engine defines these once: fibers/ on
// a free-threaded Python, and process/ on one with the GIL.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "server/concurrent/select.h"
#include "server/engine/core/job_resources.h"

namespace treadle::engine::routines {

// concurrent::Select, but it throws Interrupted if the code is to stop. `job_local` says that only
// the job's own code can make a case ready; it may then throw Deadlock if none of that can run.
int Await(std::span<concurrent::Case* const> cases, concurrent::Deadline deadline, bool job_local);

// Returns whether the case was chosen.
inline bool Await(concurrent::Case& only, concurrent::Deadline deadline, bool job_local) {
  concurrent::Case* const cases = &only;
  return Await({&cases, 1}, deadline, job_local) == 0;
}

// A case that is ready when the descriptor can be read. Null if the running code can have none.
std::shared_ptr<concurrent::Case> ReadableCase(int descriptor);

// Knows whether a channel, or the like, has only ever been used by one job's function and routines.
class JobLocality {
 public:
  // Notes a use by the running code, and returns whether it is still so.
  bool Use();

 private:
  [[maybe_unused]] std::atomic<const void*> user_ = nullptr;
};

// A reference that another thread is going to drop.
py::object ForOtherThread(py::handle object);

struct Routine {
  // For the host. It lets go of all its objects. If an exception is set when it is called, that is
  // why the function cannot run.
  void Run() noexcept;

  py::object handle, function, args, kwargs, group, context;
};

// That of the running code's job. Throws if there is none.
std::shared_ptr<RoutineGroup> CurrentGroup();
// Throws LimitExceeded if the group has too many, and Interrupted if it has ended.
void Start(RoutineGroup& group, Routine routine);

}  // namespace treadle::engine::routines
