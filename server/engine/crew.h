// The engine's worker threads: one for each slot, and a stand-in for each that is waiting for a
// nested job. Any thread may call any method.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/engine/host.h"
#include "server/engine/worker.h"

namespace treadle::engine {

// Runs `body` attached to Python, with one thread state for life, and a stack at least as large as
// a main thread's so that recursion works as it does in a script.
void StartPythonThread(const std::string& name, std::function<void()> body);

class Crew {
 public:
  explicit Crew(Host& host);

  // A worker will take no tasks until it calls Readmit().
  void Excuse();
  void Readmit();
  // Returns whether there are enough workers without this one, which is then no longer among them.
  bool TryLeave(const Worker* worker);
  std::vector<std::shared_ptr<Worker>> Members() const;

 private:
  void HireLocked(bool stand_in);

  Host& host_;
  mutable std::mutex mutex_;
  std::map<const Worker*, std::shared_ptr<Worker>> members_;
  size_t excused_ = 0;
};

}  // namespace treadle::engine
