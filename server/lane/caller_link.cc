// A link's life at the client's end.
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <ranges>

#include "server/lane/caller.h"

namespace treadle::lane {
namespace {

Layout& Salted(const Mapping& memory) {
  auto& layout = *reinterpret_cast<Layout*>(memory.bytes().data());
  for (Ring* ring : {&layout.tasks, &layout.replies}) {
    Check(getrandom(&ring->salt, sizeof(ring->salt), 0), "getrandom");
  }
  return layout;
}

}  // namespace

Caller::Link::Link(const Fd& file, Fd control, Fd attachments)
    : memory(file, /*shared=*/true),
      layout(Salted(memory)),
      control(std::move(control)),
      attachments(std::move(attachments)) {}

Ends Caller::Open() {
  const int wakeup = Listen();
  StopListening();  // It stays open for the I/O thread.
  auto [control, far_control] = SocketPair();
  auto [attachments, far_attachments] = SocketPair();
  Ends far{.memory = Mapping::NewFile(sizeof(Layout)),
           .control = std::move(far_control),
           .attachments = std::move(far_attachments),
           .wakeup = Fd(Check(fcntl(wakeup, F_DUPFD_CLOEXEC, 0), "dup"))};
  auto link = std::make_shared<Link>(far.memory, std::move(control), std::move(attachments));
  link->layout.client_core = -1;
  link->layout.sleepers = Layout::kWakeupFd;  // The listener may have armed the last.
  const std::scoped_lock lock(mutex_);
  AnnounceLocked();
  link_ = std::move(link);
  SendQueuedLocked();
  if (finishing_ && pending_ == 0) BreakLocked();
  return far;
}

// The I/O thread then finds that it has ended, and so does the engine.
void Caller::BreakLocked() {
  if (link_ == nullptr) return;
  link_->usable = false;
  shutdown(link_->control.get(), SHUT_RDWR);
}

bool Caller::Poll() {
  std::vector<uint64_t> wakeups;
  const bool there = ReceiveWords(link_->control, wakeups);
  const std::scoped_lock lock(mutex_);
  CollectLocked();
  SendQueuedLocked();
  return there;
}

std::vector<Caller::TicketPtr> Caller::Close() {
  const std::scoped_lock lock(mutex_);
  std::vector<TicketPtr> started;
  std::vector<TicketPtr> unstarted;
  if (link_ == nullptr) return started;
  // First, since an engine that has been given up on may still be taking them.
  for (TicketPtr& ticket : sent_.List()) {
    if (!link_->tasks.ring().Withdraw(*ticket->position)) continue;
    sent_.Remove(ticket->number);
    unstarted.push_back(std::move(ticket));
  }
  std::deque<TicketPtr> queued = std::exchange(queued_, {});
  CollectLocked();
  BreakLocked();
  queued_ = std::move(queued);

  for (const TicketPtr& ticket : std::exchange(sent_, {}).List()) {
    ticket->orphaned = true;
    ticket->cancelling ? SettleLocked(*ticket, Status::kCancelled) : started.push_back(ticket);
  }
  for (TicketPtr& ticket : std::views::reverse(unstarted)) {
    ticket->position.reset();
    queued_.push_front(std::move(ticket));
  }
  AnnounceLocked();
  return started;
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
  AnnounceLocked();
}

bool Caller::TryEndIoThread() {
  const std::scoped_lock lock(mutex_);
  if (pending_ > 0) return false;
  queued_.clear();
  link_ = nullptr;
  has_io_thread_ = false;
  if (listeners_ == 0) wakeup_ = Fd();
  return true;
}

void Caller::CloseInChild() {
  wakeup_ = Fd();
  if (link_ == nullptr) return;
  link_->control = Fd();
  link_->attachments = Fd();
}

}  // namespace treadle::lane
