// Looks at one worker of an engine from outside: at its marks, and at its thread through /proc. So
// it needs nothing of the engine but memory, and works on one that is frozen. Not thread-safe.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "server/activity/tracker.h"
#include "server/posix/fd.h"
#include "server/wire/page.h"

namespace treadle::activity {

class Probe {
 public:
  // The page must outlive it.
  Probe(pid_t process, wire::Page::Header& header, wire::Page::Slot& slot)
      : process_(process), header_(header), slot_(slot) {}

  // None if the worker is idle, in the middle of a change, or gone.
  std::optional<Sample> Look();
  // Appends the unread marks that were made by `time`, less any that have been overwritten.
  void ReadMarks(Nanos time, std::vector<wire::Mark>& marks);
  bool gil_on() const { return header_.gil_end != 0; }

 private:
  void OpenFiles();
  std::optional<Nanos> CpuTime() const;
  v1::Cause CauseOf(int64_t system_call, uint64_t first_argument, bool sleeping) const;

  const pid_t process_;
  wire::Page::Header& header_;
  wire::Page::Slot& slot_;
  uint64_t marks_read_ = 0;
  // The slot's, when the files were opened.
  int64_t thread_ = 0;
  posix::Fd system_call_;
  posix::Fd cpu_time_;
};

}  // namespace treadle::activity
