#include "server/engine/core/thread.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <system_error>
#include <tuple>
#include <utility>

namespace treadle::engine {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGuardBytes = kMiB;
// Stacks follow each other through this part of the address space, which Linux leaves alone. It has
// room for about a million.
constexpr uintptr_t kFirstAddress = uintptr_t{0x2000} << 32;
constexpr uintptr_t kAddressBytes = uintptr_t{0x1000} << 32;

void RequireThread(int error) {
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start a thread");
}

class Thread {
 public:
  explicit Thread(std::function<void()> body) : body_(std::move(body)) {
    static std::atomic<uintptr_t> taken = 0;
    rlimit limit{};
    getrlimit(RLIMIT_STACK, &limit);
    bytes_ = kGuardBytes + (std::clamp<size_t>(limit.rlim_cur / kMiB, 16, 256) * kMiB);
    const uintptr_t wanted = kFirstAddress + (taken.fetch_add(bytes_) % kAddressBytes);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    stack_ = mmap(reinterpret_cast<void*>(wanted), bytes_, PROT_NONE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    RequireThread(stack_ == MAP_FAILED ? errno : 0);
  }
  ~Thread() { munmap(stack_, bytes_); }
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  // From now on it owns itself.
  void Start() {
    char* const usable = static_cast<char*>(stack_) + kGuardBytes;
    RequireThread(mprotect(usable, bytes_ - kGuardBytes, PROT_READ | PROT_WRITE) == 0 ? 0 : errno);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, usable, bytes_ - kGuardBytes);
    pthread_t id{};
    const int error = pthread_create(&id, &attributes, &Run, this);
    pthread_attr_destroy(&attributes);
    RequireThread(error);
  }

 private:
  // No thread can free its own stack, so each frees that of the last to end.
  static void* Run(void* argument) {
    static std::atomic<Thread*> last_ended = nullptr;
    auto* self = static_cast<Thread*>(argument);
    self->id_ = pthread_self();
    std::exchange(self->body_, nullptr)();
    if (const std::unique_ptr<Thread> earlier{last_ended.exchange(self)}) {
      pthread_join(earlier->id_, nullptr);
    }
    return nullptr;
  }

  std::function<void()> body_;
  size_t bytes_ = 0;
  void* stack_ = nullptr;
  pthread_t id_{};
};

}  // namespace

void StartThreadWithNewId(std::function<void()> body) {
  auto thread = std::make_unique<Thread>(std::move(body));
  thread->Start();
  std::ignore = thread.release();
}

}  // namespace treadle::engine
