// A lane's functions, in a file in memory. Any member may take any task, and may join at any time,
// so a function cannot go through the ring. A task names its function by the page on which that
// starts, with its size. No page is used twice.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>

#include "server/lane/pipe.h"

namespace treadle::lane {

// How many functions either end keeps.
inline constexpr size_t kKeptFunctions = 256;

// It crosses a link once, unless another has taken its place.
struct Function {
  explicit Function(Body body);

  const uint64_t serial;
  Body body;
};

class FunctionWriter {
 public:
  FunctionWriter();

  // Returns its page, unless too many functions are still waiting to be read. `tasks` is the ring
  // whose tasks name them, and `end` the position of its next message.
  std::optional<uint32_t> TryPlace(const Function& function, const Ring& tasks, uint64_t end);
  Fd& file() { return file_; }

 private:
  struct Place {
    uint64_t serial = 0;
    uint32_t page = 0;
    uint32_t pages = 0;
    uint64_t needed_until = 0;  // A position in the ring, once it has been replaced.
  };

  Fd file_;
  uint64_t next_page_ = 0;
  std::array<Place, kKeptFunctions> places_{};
  std::deque<Place> replaced_;
};

class FunctionReader {
 public:
  explicit FunctionReader(Fd file);

  // What it gives is whole only if the task that names it is still in the ring afterwards. Throws
  // ProtocolError.
  const std::shared_ptr<const Body>& At(uint32_t page);

 private:
  const Fd file_;
  std::unordered_map<uint32_t, std::shared_ptr<const Body>> by_page_;
};

}  // namespace treadle::lane
