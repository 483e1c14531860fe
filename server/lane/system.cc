#include "server/lane/system.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstring>
#include <ctime>
#include <system_error>

namespace treadle::lane {
namespace {

constexpr int kNoWaiting = MSG_DONTWAIT | MSG_NOSIGNAL;
constexpr size_t kMaxFiles = 8;
constexpr int64_t kSecond = 1'000'000'000;

// A message of one word, with room for descriptors.
struct Cover {
  explicit Cover(size_t files) { header.msg_controllen = CMSG_SPACE(files * sizeof(int)); }

  uint64_t tag = 0;
  iovec data{.iov_base = &tag, .iov_len = sizeof(tag)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxFiles * sizeof(int))> control{};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data()};
};

}  // namespace

int64_t Check(int64_t result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

int64_t NowNs() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * kSecond) + now.tv_nsec;
}

void WriteAt(const Fd& file, uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t written =
        Check(TEMP_FAILURE_RETRY(pwrite(file.get(), bytes.data(), bytes.size(), offset)),
              "cannot write to shared memory");
    bytes.remove_prefix(written);
    offset += written;
  }
}

void ReadAt(const Fd& file, uint64_t offset, std::span<char> bytes) {
  while (!bytes.empty()) {
    const size_t got =
        Check(TEMP_FAILURE_RETRY(pread(file.get(), bytes.data(), bytes.size(), offset)),
              "cannot read shared memory");
    if (got == 0) throw ProtocolError("its memory ends too soon");
    bytes = bytes.subspan(got);
    offset += got;
  }
}

Fd Duplicate(const Fd& file) { return Fd(Check(fcntl(file.get(), F_DUPFD_CLOEXEC, 0), "dup")); }

Fd NewEventFd() { return Fd(Check(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")); }

Fd Mapping::NewFile(size_t size) {
  Fd file(Check(memfd_create("treadle-lane", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
  Check(ftruncate(file.get(), size), "cannot size shared memory");
  Check(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW), "cannot seal shared memory");
  return file;
}

Mapping::Mapping(const Fd& file, bool shared) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) throw ProtocolError("its memory is not sealed");
  struct stat status{};
  Check(fstat(file.get(), &status), "fstat");
  void* start = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE,
                     shared ? MAP_SHARED : MAP_PRIVATE, file.get(), 0);
  Check(start == MAP_FAILED ? -1 : 0, "cannot map shared memory");
  bytes_ = {static_cast<char*>(start), static_cast<size_t>(status.st_size)};
}

Mapping::~Mapping() { munmap(bytes_.data(), bytes_.size()); }

std::pair<Fd, Fd> SocketPair() {
  std::array<int, 2> ends{};
  Check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  return {Fd(ends[0]), Fd(ends[1])};
}

bool SendWord(const Fd& socket, uint64_t word) {
  return send(socket.get(), &word, sizeof(word), kNoWaiting) > 0;
}

bool ReceiveWords(const Fd& socket, std::vector<uint64_t>& words) {
  constexpr int kAtOnce = 1024;
  for (int i = 0; i < kAtOnce; ++i) {
    uint64_t word = 0;
    const ssize_t got = recv(socket.get(), &word, sizeof(word), kNoWaiting);
    if (got <= 0) return got < 0 && errno == EAGAIN;
    words.push_back(word);
  }
  return true;
}

bool HasRoom(const Fd& socket) {
  pollfd watched{.fd = socket.get(), .events = POLLOUT};
  return poll(&watched, 1, 0) == 1 && watched.revents == POLLOUT;
}

bool AllReceived(const Fd& socket) {
  int bytes = 0;
  return ioctl(socket.get(), TIOCOUTQ, &bytes) == 0 && bytes == 0;
}

bool SendFile(const Fd& socket, const Fd& file, uint64_t tag) {
  Cover cover(1);
  cover.tag = tag;
  cmsghdr* rights = CMSG_FIRSTHDR(&cover.header);
  *rights = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  const int fd = file.get();
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  return sendmsg(socket.get(), &cover.header, kNoWaiting) > 0;
}

TaggedFiles ReceiveFiles(const Fd& socket) {
  Cover cover(kMaxFiles);
  // The first try reports, in place of what is waiting, that the other end left with mail unread.
  const auto receive = [&] {
    return recvmsg(socket.get(), &cover.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  };
  if (receive() <= 0 && (errno != ECONNRESET || receive() <= 0)) return {};
  const cmsghdr* rights = CMSG_FIRSTHDR(&cover.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return {};
  TaggedFiles received{.tag = cover.tag};
  for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof(fd));
    received.files.emplace_back(fd);
  }
  return received;
}

void SleepOn(std::atomic<uint32_t>& word, uint32_t seen, int64_t timeout_ns) {
  const timespec timeout{.tv_sec = timeout_ns / kSecond, .tv_nsec = timeout_ns % kSecond};
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &timeout);
}

void WakeAll(std::atomic<uint32_t>& word) {
  ++word;
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX);
}

void LeaveCore(int core) {
  cpu_set_t allowed;
  if (core < 0 || core != sched_getcpu() || sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
    return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

bool Spinner::Spin() {
  // Past this, the other end may well be waiting for this very core.
  constexpr int64_t kYieldAfterNs = 8000;
  constexpr uint32_t kSpinsToALook = 32;
  if (budget_ns_ <= 0) return false;
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  if (++spins_ % kSpinsToALook != 0) return true;
  const int64_t now = NowNs();
  if (started_ns_ == 0) started_ns_ = now;
  if (now - started_ns_ > kYieldAfterNs) sched_yield();
  return now - started_ns_ < budget_ns_;
}

}  // namespace treadle::lane
