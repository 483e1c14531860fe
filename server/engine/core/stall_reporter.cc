#include "server/engine/core/stall_reporter.h"

#include <bit>
#include <optional>

namespace treadle::engine {

void StallReporter::Run() {
  // About as long as a turn, at whose end a worker that is not stalled comes by the dispatcher.
  constexpr auto kLookEvery = std::chrono::milliseconds(10);
  constexpr uint32_t kLooks = 0b111;
  std::optional<uint64_t> reported;  // The count of visits at the stall that the daemon knows of.
  uint64_t seen = 0;
  uint32_t moved = kLooks;  // A bit for each of the latest looks.
  while (true) {
    if (!reported && engine_.jobs.empty()) woken_.Receive();
    std::this_thread::sleep_for(kLookEvery);
    const auto [visits, is_busy] = engine_.dispatcher.Visits();
    const bool has_moved = std::exchange(seen, visits) != visits;
    moved = is_busy ? ((moved << 1U) | (has_moved ? 1U : 0U)) & kLooks : kLooks;
    if (moved == 0 && std::exchange(reported, visits) != visits) Report(true);
    if (std::popcount(moved) >= 2 && std::exchange(reported, std::nullopt)) Report(false);
  }
}

void StallReporter::Report(bool stalled) {
  internal::Report report;
  report.set_stalled(stalled);
  engine_.link.Send(std::move(report));
}

}  // namespace treadle::engine
