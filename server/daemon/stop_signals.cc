#include "server/daemon/stop_signals.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace treadle::daemon {
namespace {

sigset_t Signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

}  // namespace

void StopSignals::Block() {
  const sigset_t signals = Signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

bool StopSignals::ArePending() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGTERM) == 1 || sigismember(&pending, SIGINT) == 1;
}

StopSignals::StopSignals(pid_t owner, std::function<void(bool)> stop)
    : quit_(eventfd(0, EFD_CLOEXEC)) {
  thread_ = std::jthread([this, owner, stop = std::move(stop)] {
    const sigset_t set = Signals();
    const posix::Fd signals(signalfd(-1, &set, SFD_CLOEXEC));
    const posix::Fd owner_exit = owner != 0 ? posix::WatchProcess(owner) : posix::Fd();
    std::array<pollfd, 3> watched{{{.fd = quit_.get(), .events = POLLIN},
                                   {.fd = signals.get(), .events = POLLIN},
                                   {.fd = owner_exit.get(), .events = POLLIN}}};
    auto& [quit, signalled, orphaned] = watched;
    bool first = true;
    if (owner != 0 && !owner_exit.valid()) stop(std::exchange(first, false));
    while (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1)) > 0 && quit.revents == 0) {
      signalfd_siginfo info{};
      if (signalled.revents != 0) std::ignore = read(signals.get(), &info, sizeof(info));
      if (orphaned.revents != 0) orphaned.fd = -1;
      stop(std::exchange(first, false));
    }
  });
}

StopSignals::~StopSignals() { eventfd_write(quit_.get(), 1); }

}  // namespace treadle::daemon
