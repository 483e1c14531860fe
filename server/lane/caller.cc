// A task's life at the client's end. For the I/O thread's part, see caller_link.cc.
#include "server/lane/caller.h"

#include <sched.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>

namespace treadle::lane {
namespace {

constexpr size_t kKeptOutput = size_t{1} << 20;
constexpr size_t kMaxPooledOutput = size_t{16} << 20;
// With more tasks out, a sleeper takes their replies in batches.
constexpr size_t kFewTasks = 16;
constexpr int64_t kBatchingNs = 500'000;

void NoteCore(Layout& layout) {
  const int core = sched_getcpu();
  if (layout.client_core.load(std::memory_order_relaxed) != core) layout.client_core = core;
}

}  // namespace

Caller::Admission Caller::Submit(const TicketPtr& ticket) {
  ticket->submitted_ns = NowNs();
  const std::scoped_lock lock(mutex_);
  if (shut_) return Admission::kRefused;
  ticket->number = ++last_number_;
  ++pending_;
  WakeIoThreadIfDueLocked();
  if (queued_.empty() && TrySendLocked(ticket)) {
    NoteCore(link_->layout);
    link_->WakeOne(*ticket->position);
    return Admission::kSent;
  }
  queued_.push_back(ticket);
  // The first may yet go as it is, with the link's opening.
  if (queued_.size() > 1) ticket->arguments.ReleaseDescriptor();
  if (queued_.size() == 1) SendQueuedLocked();
  return std::exchange(has_io_thread_, true) ? Admission::kSent : Admission::kNeedsIoThread;
}

bool Caller::TrySendLocked(const TicketPtr& ticket) try {
  if (link_ == nullptr || !link_->usable) return false;
  const std::optional<uint32_t> function =
      link_->functions.TryPlace(*ticket->function, link_->layout.tasks, link_->tasks.ring().end());
  if (!function) return false;
  ticket->position = link_->tasks.TrySend({.task = ticket->number,
                                           .time_ns = ticket->submitted_ns,
                                           .function = *function,
                                           .kind = Kind::kTask},
                                          ticket->arguments);
  if (ticket->position) sent_.Add(ticket->number, ticket);
  return ticket->position.has_value();
} catch (const std::exception&) {
  BreakLocked();
  return false;
}

// They are published as one batch: the members are woken only after the last.
void Caller::SendQueuedLocked() {
  if (queued_.empty() || link_ == nullptr || !link_->usable) return;
  for (const bool first_try : {true, false}) {
    while (!queued_.empty() &&
           (queued_.front()->status != Status::kPending || TrySendLocked(queued_.front()))) {
      queued_.pop_front();
    }
    if (first_try && !queued_.empty()) link_->layout.tasks_held_up = 1;
  }
  link_->WakeAllMembers();
}

void Caller::CollectLocked() try {
  if (link_ == nullptr || !link_->usable) return;
  size_t replies = 0;
  for (Member& member : link_->members) replies += CollectFromLocked(member);
  if (replies > 0) SendQueuedLocked();
} catch (const std::exception&) {
  BreakLocked();
}

size_t Caller::CollectFromLocked(Member& member) {
  Envelope envelope;
  Body body;
  // A bound, since the engine may write as fast as this reads.
  constexpr size_t kRingful = Ring::kBytes / 64;
  size_t replies = 0;
  for (; replies < kRingful && member.replies.Peek(envelope, body) == RingReader::Found::kMessage;
       ++replies) {
    member.replies.Take(envelope, body);
    TakeReplyLocked(envelope, std::move(body));
    body = {};
  }
  if (member.layout.replies_held_up != 0 && ClearFlag(member.layout.replies_held_up) != 0) {
    SendWord(member.control, kWakeUp);
  }
  return replies;
}

void Caller::TakeReplyLocked(const Envelope& envelope, Body body) {
  Ticket* found = sent_.Find(envelope.task);
  if (found == nullptr) return;
  Ticket& ticket = *found;
  if (envelope.kind == Kind::kOutput) {
    ticket.has_printed = true;
    std::string& output = pools_output_ ? pooled_output_ : ticket.output;
    const size_t kept = pools_output_ ? kMaxPooledOutput : kKeptOutput;
    if (output.append(body.bytes()).size() > 2 * kept) {
      ticket.output_offset += output.size() - kept;
      output.erase(0, output.size() - kept);
    }
    return;
  }
  ticket.ending = envelope;
  ticket.reply = std::move(body);
  if (envelope.kind == Kind::kValue) ticket.arguments = {};
  SettleLocked(ticket, envelope.kind == Kind::kValue     ? Status::kValue
                       : envelope.kind == Kind::kFailure ? Status::kFailure
                                                         : Status::kCancelled);
  sent_.Remove(envelope.task);
  if (finishing_ && pending_ == 0) BreakLocked();
}

void Caller::SettleLocked(Ticket& ticket, Status status) {
  if (ticket.watched) {
    --watched_;
    updates_.push_back(ticket.number);
  }
  --pending_;
  finished_.store(finished_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  ticket.status.store(status, std::memory_order_release);
}

// For what the engine has not told the sleepers.
void Caller::AnnounceLocked() {
  WakeAll(link_ == nullptr ? openings_ : link_->layout.wakings);
  if (!updates_.empty()) eventfd_write(wakeup_.get(), 1);
}

bool Caller::Await(const Ticket& ticket, int64_t timeout_ns, uint64_t output_seen) {
  const auto settled = [&] {
    return ticket.status.load(std::memory_order_acquire) != Status::kPending;
  };
  const auto look = [&] {
    CollectLocked();
    return settled() || ticket.output_offset + ticket.output.size() > output_seen;
  };
  std::unique_lock lock(mutex_);
  waited_ = true;
  if (look() || timeout_ns <= 0) return settled();
  Spinner spinner(link_ == nullptr ? 0 : std::min(timeout_ns, link_->layout.spin_ns.load()));
  if (link_ != nullptr) NoteCore(link_->layout);
  for (lock.unlock(); spinner.Spin();) {
    if (!lock.try_lock()) continue;
    if (look()) return settled();
    lock.unlock();
  }

  lock.lock();
  const std::shared_ptr<Link> link = link_;
  std::atomic<uint32_t>& word = link == nullptr ? openings_ : link->layout.wakings;
  for (bool batching = pending_ > kFewTasks;; batching = false) {
    const uint32_t seen = word;
    if (link != nullptr)
      link->layout.sleepers |= batching ? Layout::kBatchingThread : Layout::kThread;
    if (look() || link != link_) return settled();
    const uint64_t finished = finished_;
    lock.unlock();
    SleepOn(word, seen, batching ? std::min(timeout_ns, kBatchingNs) : timeout_ns);
    lock.lock();
    if (look() || !batching || finished != finished_) return settled();
  }
}

bool Caller::HasStarted(const Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  if (ticket.status != Status::kPending) return ticket.ending.time_ns != 0 || ticket.orphaned;
  return ticket.orphaned || (ticket.position && !link_->tasks.ring().IsUnread(*ticket.position));
}

bool Caller::WithdrawLocked(Ticket& ticket) {
  if (ticket.status != Status::kPending || ticket.orphaned) return false;
  if (ticket.position && !link_->tasks.ring().Withdraw(*ticket.position)) return false;
  SettleLocked(ticket, Status::kCancelled);
  sent_.Remove(ticket.number);
  return true;
}

bool Caller::Withdraw(Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  if (!WithdrawLocked(ticket)) return false;
  if (finishing_ && pending_ == 0) BreakLocked();
  AnnounceLocked();
  return true;
}

void Caller::Cancel(Ticket& ticket) {
  if (Withdraw(ticket)) return;
  const std::scoped_lock lock(mutex_);
  if (ticket.status != Status::kPending || std::exchange(ticket.cancelling, true)) return;
  if (ticket.orphaned) return;
  for (const Member& member : link_->members) {
    // One that has gone needs no telling.
    if (!member.far && !SendWord(member.control, ticket.number) && errno == EAGAIN) BreakLocked();
  }
}

void Caller::Finish(bool withdraw) {
  const std::scoped_lock lock(mutex_);
  finishing_ = true;
  if (withdraw) {
    for (const TicketPtr& ticket : queued_) WithdrawLocked(*ticket);
    for (const TicketPtr& ticket : sent_.List()) WithdrawLocked(*ticket);
  }
  if (pending_ == 0) BreakLocked();
  AnnounceLocked();
  eventfd_write(wakeup_.get(), 1);
}

size_t Caller::CountPending() {
  const std::scoped_lock lock(mutex_);
  CollectLocked();
  return pending_;
}

void Caller::Shut() {
  const std::scoped_lock lock(mutex_);
  shut_ = true;
}

std::pair<uint64_t, std::string> Caller::Output(const Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  CollectLocked();
  const size_t surplus = ticket.output.size() - std::min(ticket.output.size(), kKeptOutput);
  return {ticket.output_offset + surplus, ticket.output.substr(surplus)};
}

int Caller::Listen() {
  const std::scoped_lock lock(mutex_);
  if (!wakeup_.valid()) wakeup_ = NewEventFd();
  ++listeners_;
  return wakeup_.get();
}

void Caller::StopListening() {
  const std::scoped_lock lock(mutex_);
  if (--listeners_ == 0 && !has_io_thread_) wakeup_ = Fd();
}

bool Caller::Watch(Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  if (ticket.status != Status::kPending) return false;
  if (!std::exchange(ticket.watched, true)) ++watched_;
  return true;
}

Caller::Updates Caller::TakeUpdates(bool eager) {
  const std::scoped_lock lock(mutex_);
  eventfd_t wakeups = 0;
  eventfd_read(wakeup_.get(), &wakeups);
  CollectLocked();
  const bool waited = std::exchange(waited_, false);
  const bool progressed = std::exchange(finished_seen_, finished_) != finished_;
  const bool armed = eager || !(progressed && (waited || watched_ == 0));
  if (armed && link_ != nullptr) {
    link_->layout.sleepers |= Layout::kWakeupFd;
    CollectLocked();
  }
  return {.finished = std::exchange(updates_, {}),
          .has_output = !pooled_output_.empty(),
          .armed = armed};
}

std::string Caller::TakeOutput() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(pooled_output_, {});
}

}  // namespace treadle::lane
