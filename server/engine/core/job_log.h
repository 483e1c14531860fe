// What a job prints, on its way to the daemon.
#pragma once

#include <cstdint>
#include <mutex>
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

  void SendLocked();

  Link& link_;
  const uint64_t job_;
  const uint64_t fence_;

  PythonMutex mutex_;
  std::string unsent_;
  int lines_sent_ = 0;
  bool closed_ = false;
};

}  // namespace treadle::engine
