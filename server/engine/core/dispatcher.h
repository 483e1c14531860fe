// Lets tasks through to the workers, in TurnOrder, and no more at once than the daemon has granted
// this engine slots. Any thread may call any method, attached to Python or not.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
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
  // Who holds a slot. A worker whose job has routines lends its slot, which one of the threads that
  // carry routines may then use as well: so they never wait for the function that started them.
  enum class Holder : uint8_t { kWorker, kLender, kCarrier };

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
  // How many slots are in use, counting those of other engines as such; none if Contended().
  std::optional<size_t> BusyUnlessContended() const;
  // Whether other engines have slots too.
  bool Shared() const;

  // For carriers, which get their slots from Reclaim() and have seats of their own.

  void ReleaseCarrier();
  // Whether a carrier's slot is wanted by more than tasks below `priority`.
  bool CarrierContended(int priority) const;

 private:
  struct Reclaimer {
    concurrent::Channel<std::monostate>* admitted;
    Holder holder;
  };

  size_t BusyLocked() const { return working_ + carrying_ - std::min(carrying_, lending_); }
  void CountLocked(Holder holder, int change);
  bool HasRoomLocked(Holder holder) const;
  bool ContendedLocked() const;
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
  size_t working_ = 0;  // Lenders too.
  size_t lending_ = 0;
  size_t carrying_ = 0;
  std::vector<bool> slots_taken_;
  std::deque<Reclaimer> reclaimers_;
  // What the daemon has been told, or is about to be: the slots in use, and how many more it could
  // use.
  std::optional<std::pair<size_t, size_t>> reported_;

  std::jthread reporter_;
};

}  // namespace treadle::engine
