// What cpp-httplib leaves to its user: a thread for each connection, and a way to end them all.
#pragma once

#include <fcntl.h>
#include <httplib.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <chrono>
#include <filesystem>
#include <future>
#include <list>

#include "server/posix/fd.h"
#include "server/posix/shortage.h"

namespace treadle::web {

// A silent connection holds its thread, so in a pool a few would keep all others waiting.
class ConnectionThreads final : public httplib::TaskQueue {
 public:
  static constexpr size_t kMaxConnections = 1024;

  // `port` must be set by the time of the first connection.
  explicit ConnectionThreads(const int& port) : port_(port) {}

  bool enqueue(std::function<void()> serve) override {
    std::erase_if(threads_, [](const std::future<void>& it) {
      return it.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (threads_.size() >= kMaxConnections || !posix::MayOpen(posix::Use::kClient)) return false;
    try {
      threads_.push_back(std::async(std::launch::async, std::move(serve)));
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  // The library does not tell its sockets, and would wait for a client that sends a byte a second.
  void shutdown() override {
    std::error_code error;
    for (std::filesystem::directory_iterator it("/proc/self/fd", error), end; it != end;
         it.increment(error)) {
      // A copy, since the number may go to another file meanwhile.
      const posix::Fd socket(fcntl(std::stoi(it->path().filename()), F_DUPFD_CLOEXEC, 0));
      sockaddr_in6 local{};  // Its port is where IPv4 has it.
      socklen_t size = sizeof(local);
      if (getsockname(socket.get(), reinterpret_cast<sockaddr*>(&local), &size) == 0 &&
          local.sin6_family != AF_UNIX && ntohs(local.sin6_port) == port_) {
        ::shutdown(socket.get(), SHUT_RDWR);
      }
    }
    threads_.clear();
  }

 private:
  const int& port_;
  std::list<std::future<void>> threads_;
};

}  // namespace treadle::web
