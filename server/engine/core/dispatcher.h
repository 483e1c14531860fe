// Lets tasks through to the workers, in TurnOrder, and no more at once than the daemon has granted
// this engine slots. Any thread may call any method, attached to Python or not.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <thread>
#include <variant>
#include <vector>

#include "server/concurrent/channel.h"
#include "server/concurrent/context.h"
#include "server/engine/core/link.h"
#include "server/engine/core/task.h"

namespace treadle::engine {

class Dispatcher {
 public:
  // Who holds a slot. A worker whose job has routines lends its slot, which a SlotLease may then
  // use as well: so routines never wait for the function that started them.
  enum class Holder : uint8_t { kWorker, kLender, kLease };

  Dispatcher(Link& link, size_t workers);

  void Send(Task task);
  void SetGrant(const internal::Grant& grant);
  void SetHold(HeldJobs hold);
  // Has the usage reported even if it is as before, since the daemon takes new jobs to raise it.
  void ReportAfresh();

  // For workers. A task comes with one of the engine's slots, which the worker holds until
  // Release().

  // Waits for a task, but not past `deadline`.
  std::optional<Task> Receive(concurrent::Deadline deadline) { return admitted_.Receive(deadline); }
  // Leaves a task that it has received to another worker. One with no job ends a worker.
  void HandOn(Task task) { admitted_.Send(std::move(task)); }
  // The next task for the slot that the worker holds, if it may keep that.
  std::optional<Task> Continue();
  // Picks which slot of the page is the worker's: `preferred`, if that is free.
  size_t PickSlot(size_t preferred);
  void Release(size_t slot_number, Holder holder);
  // Turns a kWorker into a kLender, or back.
  void SetLending(bool lending);
  // Waits for a slot for a turn that is under way, ahead of all tasks. Gives up if `context` ends.
  bool Reclaim(const concurrent::Context& context, Holder holder);
  // Whether another task, or another engine, is waiting for a slot.
  bool Contended() const;
  bool HasWaitingTasks() const;
  // How often workers have come for a task or asked Contended(), and whether any slot is in use.
  std::pair<uint64_t, bool> Visits() const;
  // How many slots are in use, counting those of other engines as such; none if Contended().
  std::optional<size_t> BusyUnlessContended() const;
  // Whether other engines have slots too.
  bool Shared() const;

  // For leases, which get their slots from Reclaim() and have rows of the page to themselves.

  void ReleaseLease();
  // Whether a lease's slot is wanted by more than tasks below `priority`.
  bool IsLeaseContended(int priority) const;

 private:
  struct Reclaimer {
    concurrent::Channel<std::monostate>* admitted;
    Holder holder;
  };

  size_t BusyLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return working_ + leased_ - std::min(leased_, lending_);
  }
  void CountLocked(Holder holder, int change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoomLocked(Holder holder) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool ContendedLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AdmitLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Task PopLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteChangeLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  [[noreturn]] void ReportUsage();

  Link& link_;
  const size_t workers_;
  concurrent::Channel<Task> admitted_{concurrent::kUnbounded};
  concurrent::Channel<std::monostate> changed_{1};

  mutable concurrent::Mutex mutex_;
  TurnOrder ready_ ABSL_GUARDED_BY(mutex_);
  internal::Grant grant_ ABSL_GUARDED_BY(mutex_);
  size_t working_ ABSL_GUARDED_BY(mutex_) = 0;  // Lenders too.
  size_t lending_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t leased_ ABSL_GUARDED_BY(mutex_) = 0;
  mutable uint64_t visits_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<bool> slots_taken_ ABSL_GUARDED_BY(mutex_);
  std::deque<Reclaimer> reclaimers_ ABSL_GUARDED_BY(mutex_);
  // What the daemon has been told, or is about to be: the slots in use, and how many more it wants.
  std::optional<std::pair<size_t, size_t>> reported_ ABSL_GUARDED_BY(mutex_);

  std::jthread reporter_;
};

}  // namespace treadle::engine
