#include "server/engine/fibers/stack.h"

#include <sys/mman.h>

#include <atomic>

namespace treadle::engine::fibers {
namespace {

constexpr size_t kMappingBytes = 64 << 20;
// A frame could step over a single page, and into the next stack.
constexpr size_t kGuardBytes = Stack::kLargestFrame;
constexpr size_t kWarmBytes = 1 << 30;  // Of addresses.
constexpr size_t kFrameBytes = (16 << 10) + 768;
// MADV_GUARD_INSTALL, of Linux 6.13: a guard page that needs no mapping of its own.
constexpr int kInstallGuard = 102;
// Otherwise each guard costs two of the 65,530 mappings that a process may have by default.
constexpr int kMaxMappedGuards = 8192;

void Guard(std::byte* start) {
  static std::atomic<int> mapped_guards = 0;
  if (madvise(start, kGuardBytes, kInstallGuard) == 0) return;
  if (mapped_guards++ < kMaxMappedGuards) mprotect(start, kGuardBytes, PROT_NONE);
}

Stack Pop(std::vector<Stack>& stacks) {
  const Stack stack = stacks.back();
  stacks.pop_back();
  return stack;
}

}  // namespace

std::span<std::byte> Stack::native() const {
  return {start + kGuardBytes, start + bytes - kFrameBytes};
}

std::span<std::byte> Stack::frames() const { return {start + bytes - kFrameBytes, kFrameBytes}; }

std::optional<Stack> StackPool::Take() {
  if (!warm_.empty()) return Pop(warm_);
  if (!cold_.empty()) return Pop(cold_);
  if (unused_.empty()) {
    void* memory = mmap(nullptr, kMappingBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED) return std::nullopt;
    madvise(memory, kMappingBytes, MADV_NOHUGEPAGE);
    unused_ = {static_cast<std::byte*>(memory), kMappingBytes};
  }
  const Stack stack{.start = unused_.data(), .bytes = bytes_};
  unused_ = unused_.subspan(bytes_);
  Guard(stack.start);
  return stack;
}

void StackPool::Give(Stack stack) {
  if (warm_.size() * bytes_ < kWarmBytes) return warm_.push_back(stack);
  madvise(stack.native().data(), bytes_ - kGuardBytes, MADV_DONTNEED);
  cold_.push_back(stack);
}

}  // namespace treadle::engine::fibers
