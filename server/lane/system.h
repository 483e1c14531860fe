// What a lane needs of the kernel. This folder runs in the user's own process too, so it uses no
// library but the standard one, and its errors are exceptions.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "server/posix/descriptor.h"

namespace treadle::lane {

using posix::Fd;

// The other end has broken the rules.
class ProtocolError : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

// Throws the system_error for `errno` if `result` is negative.
int64_t Check(int64_t result, const char* what);

// Of the monotonic clock, which all processes share.
int64_t NowNs();

// ThreadSanitizer knows no fences. What it can see of the lane does not depend on them.
inline void Fence([[maybe_unused]] std::memory_order order) {
#ifndef __SANITIZE_THREAD__
  std::atomic_thread_fence(order);
#endif
}

// Both throw unless they move all the bytes.
void WriteAt(const Fd& file, uint64_t offset, std::string_view bytes);
void ReadAt(const Fd& file, uint64_t offset, std::span<char> bytes);
// Another descriptor for the same file.
Fd Duplicate(const Fd& file);
Fd NewEventFd();

// A file in memory, mapped. Its size is sealed, so that neither end can make the other fault.
class Mapping {
 public:
  static Fd NewFile(size_t size);
  // Without `shared`, what is written stays in this process.
  Mapping(const Fd& file, bool shared);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  std::span<char> bytes() const { return bytes_; }
  // Returns true to the first caller only.
  bool Claim() { return !claimed_.exchange(true); }

 private:
  std::atomic<bool> claimed_ = false;
  std::span<char> bytes_;
};

// Sockets that keep their messages apart.
std::pair<Fd, Fd> SocketPair();
// None of these waits.
bool SendWord(const Fd& socket, uint64_t word);
// Appends the words that have come. Returns false once the other end has hung up.
bool ReceiveWords(const Fd& socket, std::vector<uint64_t>& words);
bool HasRoom(const Fd& socket);
bool AllReceived(const Fd& socket);
bool SendFile(const Fd& socket, const Fd& file, uint64_t tag);
struct TaggedFiles {
  uint64_t tag = 0;
  std::vector<Fd> files;
};
// Those of one message; none if there is none.
TaggedFiles ReceiveFiles(const Fd& socket);

// Returns when it is woken or interrupted, after `timeout_ns`, or at once unless `word` is `seen`.
void SleepOn(std::atomic<uint32_t>& word, uint32_t seen, int64_t timeout_ns);
// Changes `word`, and wakes all who sleep on it, in any process.
void WakeAll(std::atomic<uint32_t>& word);

// Moves this thread off `core`, if it is there and may be elsewhere. The kernel tends to wake a
// thread on its waker's core, and takes milliseconds to part two that spin there.
void LeaveCore(int core);

// Paces a loop that polls.
class Spinner {
 public:
  explicit Spinner(int64_t budget_ns) : budget_ns_(budget_ns) {}
  // Returns false once the budget is spent.
  bool Spin();

 private:
  const int64_t budget_ns_;
  int64_t started_ns_ = 0;
  uint32_t spins_ = 0;
};

}  // namespace treadle::lane
