// The memory in which a fiber runs. Its native stack grows down from a point in the middle of a
// page, and Python's first frames grow up from there: so a shallow fiber touches only that page.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace treadle::engine::routines {

struct Stack {
  static constexpr size_t kBytes = 512 << 10;

  std::span<std::byte> native() const;
  std::span<std::byte> frames() const;

  std::byte* start = nullptr;
};

// One thread's stacks.
class StackPool {
 public:
  // None if the process may map no more memory.
  std::optional<Stack> Take();
  void Give(Stack stack);

 private:
  std::vector<Stack> warm_;
  std::vector<Stack> cold_;  // Their pages are the kernel's again.
  std::span<std::byte> unused_;
};

}  // namespace treadle::engine::routines
