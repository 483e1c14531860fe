// The client's end of a lane. It outlasts any one link to the engines, and keeps each task until
// that has an outcome, so that it can be sent again. Any thread may call any method.
//
// Whichever thread is there collects the replies. One, the I/O thread, also sees to the links:
//
//   Submit() asks for it -> AddMember() -> Poll() until it has ended -> RemoveMember()
//                               ^--------------- tasks are left --------------+-> TryEndIoThread()
//
// A link lasts from its first member to its last.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/lane/link.h"
#include "server/lane/sent.h"

namespace treadle::lane {

enum class Status : uint8_t { kPending, kValue, kFailure, kCancelled, kElsewhere };

struct Ticket {
  std::shared_ptr<Function> function;
  Body arguments;  // Dropped once it has a value.
  uint64_t number = 0;
  int64_t submitted_ns = 0;

  // Once `status` is set, anybody may read these.
  std::atomic<Status> status = Status::kPending;
  Envelope ending;
  Body reply;
  bool has_printed = false;
  std::shared_ptr<void> elsewhere;  // Whatever Divert() was given.

  // The caller's own.
  std::optional<uint64_t> position;  // In the ring; none while it is queued.
  bool orphaned = false;             // It was running when its member left.
  bool watched = false;
  bool cancelling = false;
  std::string output;  // Its end, from `output_offset` on.
  uint64_t output_offset = 0;
};

class Caller {
 public:
  using TicketPtr = std::shared_ptr<Ticket>;
  enum class Admission : uint8_t { kRefused, kSent, kNeedsIoThread };

  struct Updates {
    std::vector<uint64_t> finished;  // Of the tickets that are watched.
    bool has_output = false;         // For TakeOutput().
    bool armed = false;              // If not, ask again in a millisecond.
  };

  // With `pools_output`, what tasks print is an update, and is not kept with each.
  explicit Caller(bool pools_output) : pools_output_(pools_output) {}

  Admission Submit(const TicketPtr& ticket);
  // Spins, and then sleeps, for at most `timeout_ns`. It also returns on a signal, and for output
  // past `output_seen`. Returns whether the ticket has its outcome.
  bool Await(const Ticket& ticket, int64_t timeout_ns, uint64_t output_seen = UINT64_MAX);
  // How many tasks have no outcome yet.
  size_t CountPending();
  bool HasStarted(const Ticket& ticket);
  // Cancels it, unless it has started. Returns whether it did.
  bool Withdraw(Ticket& ticket);
  // The same; or else asks the engine to stop it.
  void Cancel(Ticket& ticket);
  // The offset of what is kept of its output, and that.
  std::pair<uint64_t, std::string> Output(const Ticket& ticket);

  // Gives the wake-up descriptor, which is readable when there may be updates. It stays open while
  // there is a I/O thread, or a Listen() without its StopListening().
  int Listen();
  void StopListening();
  // Returns false, and there will be no update, if the ticket has its outcome already.
  bool Watch(Ticket& ticket);
  // Unless `eager`, it is not armed while threads that wait for their own tasks collect the
  // replies.
  Updates TakeUpdates(bool eager);
  std::string TakeOutput();

  // The link is to end as soon as it has no tasks. With `withdraw`, so do those that can.
  void Finish(bool withdraw);
  // Refuses all tasks from now on.
  void Shut();
  // Closes the descriptors, in the child of a fork, where no other method may be called.
  void CloseInChild();

  // For the I/O thread.

  MemberId AddMember();
  // Gives the member's ends, once.
  Ends TakeEnds(MemberId member);
  // Call Poll() when this is readable. There is one from the first AddMember() on.
  int io_descriptor() const { return io_events_.get(); }
  // Makes it readable. Any thread may call it.
  void WakeIoThread();
  // The same, once there are more tasks without an outcome than that.
  void WakeIoThreadAbove(size_t pending);
  // Returns the members that have ended.
  std::vector<MemberId> Poll();
  // Returns the tasks that it had started, for Divert(). After the last member, the others are
  // queued for the next link.
  std::vector<TicketPtr> RemoveMember(MemberId member);
  // Takes those too, for Divert().
  std::vector<TicketPtr> TakeQueued();
  void Divert(Ticket& ticket, std::shared_ptr<void> elsewhere);
  // Returns false if there are tasks. Otherwise the I/O thread is done.
  bool TryEndIoThread();
  uint64_t finished() const { return finished_; }

 private:
  bool TrySendLocked(const TicketPtr& ticket);
  void SendQueuedLocked();
  void CollectLocked();
  size_t CollectFromLocked(Member& member);
  void TakeReplyLocked(const Envelope& envelope, Body body);
  bool WithdrawLocked(Ticket& ticket);
  void SettleLocked(Ticket& ticket, Status status);
  void AnnounceLocked();
  void BreakLocked();
  void WakeIoThreadIfDueLocked();
  std::vector<TicketPtr> CloseLinkLocked();
  void OrphanLocked(const TicketPtr& ticket, std::vector<TicketPtr>& started);

  const bool pools_output_;
  std::atomic<uint64_t> finished_ = 0;

  std::mutex mutex_;
  // Null only while there is no I/O thread, or before its first member.
  std::shared_ptr<Link> link_;
  MemberId last_member_ = 0;
  Fd io_events_;  // An epoll of `io_wakeup_` and the members' controls.
  Fd io_wakeup_;
  size_t wake_above_ = SIZE_MAX;
  std::atomic<uint32_t> openings_ = 0;  // Threads sleep on it meanwhile.
  Fd wakeup_;
  int listeners_ = 0;
  bool has_io_thread_ = false;
  bool finishing_ = false;
  bool shut_ = false;
  uint64_t last_number_ = 0;
  std::deque<TicketPtr> queued_;  // Some may have been withdrawn.
  Sent<Ticket> sent_;
  size_t pending_ = 0;
  size_t watched_ = 0;
  std::vector<uint64_t> updates_;
  std::string pooled_output_;
  bool waited_ = false;  // Since the last updates.
  uint64_t finished_seen_ = 0;
};

}  // namespace treadle::lane
