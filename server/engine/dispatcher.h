// Lets tasks through to the workers, in TurnOrder, and no more at once than the daemon has granted
// this engine slots. Any thread may call any method, attached to Python or not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <variant>

#include "server/concurrent/channel.h"
#include "server/engine/link.h"
#include "server/engine/task.h"

namespace treadle::engine {

class Dispatcher {
 public:
  Dispatcher(Link& link, size_t workers);

  void Send(Task task);
  void SetGrant(const internal::Grant& grant);
  // Has the usage reported even if it is as before, since the daemon takes new jobs to raise it.
  void ReportAfresh();

  // For workers. A task comes with a slot, which the worker holds until it calls EndTurn().

  // Waits for a task.
  Task Receive() { return *admitted_.Receive(); }
  // Gives the slot up, unless there is another task for it.
  std::optional<Task> EndTurn();
  // Whether another task, or another engine, is waiting for a slot.
  bool Contended() const;
  // Whether other engines have slots too.
  bool Shared() const;

 private:
  void AdmitLocked();
  Task PopLocked();
  void NoteChangeLocked();
  [[noreturn]] void ReportUsage();

  Link& link_;
  const size_t workers_;
  concurrent::Channel<Task> admitted_{concurrent::kUnbounded};
  concurrent::Channel<std::monostate> changed_{1};

  mutable std::mutex mutex_;
  TurnOrder ready_;
  internal::Grant grant_;
  size_t busy_ = 0;
  // What the daemon has been told, or is about to be: `busy_`, and how many more it could use.
  std::optional<std::pair<size_t, size_t>> reported_;

  std::jthread reporter_;
};

}  // namespace treadle::engine
