#include "server/engine/fibers/poller.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <system_error>

namespace treadle::engine::fibers {

Poller::Readiness::Readiness(Poller& poller, int fd, bool writing)
    : Case(poller.mutex_, poller.ListOf(fd, writing)), poller_(poller), fd_(fd), writing_(writing) {
  ++poller.cases_;
}

// What epoll refuses, a plain file or a closed descriptor, never blocks.
bool Poller::Readiness::TryLocked() {
  const Watch& watch = poller_.watches_[fd_];
  return !poller_.Arm(fd_, !writing_ || !watch.readers.empty(), writing_ || !watch.writers.empty());
}

Poller::Poller() : epoll_(epoll_create1(EPOLL_CLOEXEC)), wakeup_(eventfd(0, EFD_CLOEXEC)) {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = wakeup_.get()}};
  if (epoll_.get() < 0 || wakeup_.get() < 0 ||
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wakeup_.get(), &event) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot start routines");
  }
}

concurrent::WaitList& Poller::ListOf(int fd, bool writing) {
  const std::scoped_lock lock(mutex_);
  return writing ? watches_[fd].writers : watches_[fd].readers;
}

// Once for each wait, since the number may have come to mean another file.
bool Poller::Arm(int fd, bool reading, bool writing) {
  epoll_event event{.events = EPOLLONESHOT, .data = {.fd = fd}};
  if (reading) event.events |= EPOLLIN | EPOLLPRI;
  if (writing) event.events |= EPOLLOUT;
  return epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event) == 0 ||
         (errno == ENOENT && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0);
}

void Poller::Poll(concurrent::Deadline deadline) {
  if (deadline != concurrent::kNever && deadline != concurrent::Deadline::min()) {
    // epoll_wait() counts in milliseconds.
    const int64_t ns = std::max<int64_t>(0, (deadline - concurrent::Clock::now()).count());
    const timespec left{.tv_sec = ns / 1'000'000'000, .tv_nsec = ns % 1'000'000'000};
    pollfd watched{.fd = epoll_.get(), .events = POLLIN};
    if (ppoll(&watched, 1, &left, nullptr) <= 0) return;
  }
  std::array<epoll_event, 256> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                               deadline == concurrent::kNever ? -1 : 0);
  const std::scoped_lock lock(mutex_);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const int fd = event.data.fd;
    if (fd == wakeup_.get()) continue;
    Watch& watch = watches_[fd];
    if ((event.events & ~EPOLLOUT) != 0) watch.readers.ClaimAll();
    if ((event.events & ~(EPOLLIN | EPOLLPRI)) != 0) watch.writers.ClaimAll();
    if (!watch.readers.empty() || !watch.writers.empty()) {
      Arm(fd, !watch.readers.empty(), !watch.writers.empty());
    }
  }
}

void Poller::NotifyClosed(int fd) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = watches_.find(fd); found != watches_.end()) {
    found->second.readers.ClaimAll();
    found->second.writers.ClaimAll();
  }
}

void Poller::Wake() { eventfd_write(wakeup_.get(), 1); }

}  // namespace treadle::engine::fibers
