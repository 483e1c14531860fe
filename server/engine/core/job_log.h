// What a job prints, on its way to the daemon.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/engine/core/link.h"
#include "server/engine/core/python.h"

namespace treadle::engine {

// Any thread that is attached to Python may call any method.
class JobLog {
 public:
  JobLog(Link& link, uint64_t job, uint64_t fence) : link_(link), job_(job), fence_(fence) {}

  // A finished line is sent at once, so that it outlives a crash, unless the job prints in floods.
  // Returns false, having done nothing, after Close().
  bool Write(std::string_view text);
  void Flush();
  void Close();

 private:
  static constexpr int kLinesBetweenFlushes = 32;

  void SendLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Link& link_;
  const uint64_t job_;
  const uint64_t fence_;

  PythonMutex mutex_;
  std::string unsent_ ABSL_GUARDED_BY(mutex_);
  int lines_sent_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace treadle::engine
