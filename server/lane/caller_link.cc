// A link's life at the client's end.
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <ranges>

#include "server/lane/caller.h"

namespace treadle::lane {
namespace {

void Register(const Fd& events, const Fd& watched) {
  epoll_event event{.events = EPOLLIN};
  Check(epoll_ctl(events.get(), EPOLL_CTL_ADD, watched.get(), &event), "epoll_ctl");
}

}  // namespace

MemberId Caller::AddMember() {
  const std::scoped_lock lock(mutex_);
  if (!wakeup_.valid()) wakeup_ = NewEventFd();
  if (!io_events_.valid()) {
    Fd events(Check(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
    Register(events, io_wakeup_ = NewEventFd());
    io_events_ = std::move(events);
  }
  const bool is_first = link_ == nullptr || link_->members.empty();
  const std::shared_ptr<Link> link = is_first ? std::make_shared<Link>() : link_;
  const Member& member = link->AddMember(++last_member_, wakeup_);
  try {
    Register(io_events_, member.control);
  } catch (const std::exception&) {
    link->members.pop_back();
    throw;
  }
  if (is_first) {
    AnnounceLocked();
    link_ = link;
    SendQueuedLocked();
  }
  if (!link_->usable || (finishing_ && pending_ == 0)) BreakLocked();
  return member.id;
}

Ends Caller::TakeEnds(MemberId member) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(link_->Find(member).far, {}).value();
}

void Caller::BreakLocked() {
  if (link_ != nullptr) link_->Break();
}

void Caller::WakeIoThread() {
  const std::scoped_lock lock(mutex_);
  eventfd_write(io_wakeup_.get(), 1);
}

void Caller::WakeIoThreadAbove(size_t pending) {
  const std::scoped_lock lock(mutex_);
  wake_above_ = pending;
  WakeIoThreadIfDueLocked();
}

void Caller::WakeIoThreadIfDueLocked() {
  if (pending_ <= wake_above_) return;
  wake_above_ = SIZE_MAX;
  eventfd_write(io_wakeup_.get(), 1);
}

std::vector<MemberId> Caller::Poll() {
  eventfd_t count = 0;
  eventfd_read(io_wakeup_.get(), &count);
  std::vector<MemberId> ended;
  std::vector<uint64_t> wakeups;
  // Only this thread changes the link and its list.
  for (const Member& member : link_->members) {
    if (!ReceiveWords(member.control, wakeups)) ended.push_back(member.id);
  }
  const std::scoped_lock lock(mutex_);
  CollectLocked();
  SendQueuedLocked();
  return ended;
}

std::vector<Caller::TicketPtr> Caller::RemoveMember(MemberId id) {
  const std::scoped_lock lock(mutex_);
  Member& member = link_->Find(id);
  const uint64_t task = link_->Dismiss(member);
  epoll_ctl(io_events_.get(), EPOLL_CTL_DEL, member.control.get(), nullptr);
  std::vector<TicketPtr> started;
  if (link_->members.size() == 1) {
    started = CloseLinkLocked();
  } else {
    // Only a process has others beside it, and it runs one task at a time.
    CollectLocked();
    if (const TicketPtr ticket = sent_.Remove(task)) {
      link_->tasks.ring().Withdraw(*ticket->position);  // It may have ended before its claim.
      OrphanLocked(ticket, started);
    }
  }
  link_->members.remove_if([id](const Member& it) { return it.id == id; });
  link_->WakeAllMembers();
  if (finishing_ && pending_ == 0) BreakLocked();
  AnnounceLocked();
  return started;
}

std::vector<Caller::TicketPtr> Caller::CloseLinkLocked() {
  std::vector<TicketPtr> unstarted;
  // First, since an engine that has been given up on may still be taking one.
  for (const TicketPtr& ticket : sent_.List()) {
    if (link_->tasks.ring().Withdraw(*ticket->position)) {
      unstarted.push_back(sent_.Remove(ticket->number));
    }
  }
  std::deque<TicketPtr> queued = std::exchange(queued_, {});
  CollectLocked();
  BreakLocked();
  queued_ = std::move(queued);

  std::vector<TicketPtr> started;
  for (const TicketPtr& ticket : std::exchange(sent_, {}).List()) OrphanLocked(ticket, started);
  for (TicketPtr& ticket : std::views::reverse(unstarted)) {
    ticket->position.reset();
    queued_.push_front(std::move(ticket));
  }
  return started;
}

void Caller::OrphanLocked(const TicketPtr& ticket, std::vector<TicketPtr>& started) {
  ticket->orphaned = true;
  ticket->cancelling ? SettleLocked(*ticket, Status::kCancelled) : started.push_back(ticket);
}

std::vector<Caller::TicketPtr> Caller::TakeQueued() {
  const std::scoped_lock lock(mutex_);
  std::vector<TicketPtr> taken;
  for (TicketPtr& ticket : std::exchange(queued_, {})) {
    if (ticket->status != Status::kPending) continue;
    ticket->orphaned = true;
    taken.push_back(std::move(ticket));
  }
  return taken;
}

void Caller::Divert(Ticket& ticket, std::shared_ptr<void> elsewhere) {
  const std::scoped_lock lock(mutex_);
  if (ticket.status != Status::kPending) return;
  ticket.elsewhere = std::move(elsewhere);
  SettleLocked(ticket, Status::kElsewhere);
  if (finishing_ && pending_ == 0) BreakLocked();
  AnnounceLocked();
}

bool Caller::TryEndIoThread() {
  const std::scoped_lock lock(mutex_);
  if (pending_ > 0) return false;
  queued_.clear();
  link_ = nullptr;
  io_events_ = Fd();
  io_wakeup_ = Fd();
  wake_above_ = SIZE_MAX;
  has_io_thread_ = false;
  if (listeners_ == 0) wakeup_ = Fd();
  return true;
}

void Caller::CloseInChild() {
  for (Fd* each : {&wakeup_, &io_events_, &io_wakeup_}) *each = Fd();
  if (link_ != nullptr) link_->CloseDescriptors();
}

}  // namespace treadle::lane
