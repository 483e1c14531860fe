// Counts a lane's tasks for the daemon's metrics, by how they ended and roughly how long they took.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "server/lane/ring.h"
#include "treadle/internal/engine.pb.h"

namespace treadle::engine {

class Tally {
 public:
  // `latency_ns` rests on the client's word.
  void Add(lane::Kind ending, uint64_t latency_ns) {
    latency_ns = std::min(latency_ns, (uint64_t{1} << (kMagnitudes - 1)) - 1);
    Group& group = groups_[static_cast<size_t>(ending) - static_cast<size_t>(lane::Kind::kValue)]
                          [std::bit_width(latency_ns)];
    empty_ = false;
    ++group.count;
    group.nanoseconds += latency_ns;
  }

  bool empty() const { return empty_; }

  internal::Tally Take() {
    empty_ = true;
    internal::Tally tally;
    for (size_t ending = 0; ending < kStates.size(); ++ending) {
      for (const Group& group : std::exchange(groups_[ending], {})) {
        if (group.count == 0) continue;
        internal::Tally::Group& told = *tally.add_finished();
        told.set_state(kStates[ending]);
        told.set_count(group.count);
        told.set_seconds(static_cast<double>(group.nanoseconds) / 1e9);
      }
    }
    return tally;
  }

 private:
  // For kValue, kFailure and kCancelled.
  static constexpr std::array kStates{v1::JOB_STATE_SUCCEEDED, v1::JOB_STATE_FAILED,
                                      v1::JOB_STATE_CANCELLED};
  static constexpr size_t kMagnitudes = 50;

  struct Group {
    uint64_t count = 0;
    uint64_t nanoseconds = 0;
  };

  std::array<std::array<Group, kMagnitudes>, kStates.size()> groups_{};
  bool empty_ = true;
};

}  // namespace treadle::engine
