// The memory in which a fiber runs. Its native stack grows down from a point in the middle of a
// page, and Python's first frames grow up from there: so a shallow fiber touches only that page.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace treadle::engine::fibers {

struct Stack {
  // Page tables take 1/512 of either. The second is a thread's.
  static constexpr size_t kSmall = 1 << 20;
  static constexpr size_t kLarge = 8 << 20;
  // That of select.select, the standard library's largest, takes 48 KiB.
  static constexpr size_t kLargestFrame = 64 << 10;

  std::span<std::byte> native() const;
  std::span<std::byte> frames() const;

  std::byte* start = nullptr;
  size_t bytes = 0;
};

// One thread's stacks of one size.
class StackPool {
 public:
  explicit StackPool(size_t bytes) : bytes_(bytes) {}

  // None if the process may map no more memory.
  std::optional<Stack> Take();
  void Give(Stack stack);

 private:
  const size_t bytes_;
  std::vector<Stack> warm_;
  std::vector<Stack> cold_;  // Their pages are the kernel's again.
  std::span<std::byte> unused_;
};

}  // namespace treadle::engine::fibers
