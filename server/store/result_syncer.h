// Syncs the blobs that one engine reports, each as late as its report allows. See internal::Sync.
#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "server/store/blobs.h"
#include "treadle/internal/engine.pb.h"

namespace treadle::store {

// One thread at a time.
class ResultSyncer {
 public:
  explicit ResultSyncer(Blobs& blobs) : blobs_(blobs) {}

  // Returns once commits may rest on these reports, which follow those of the last call.
  absl::Status Adopt(std::span<const internal::Reports> frames);

 private:
  using Syncs = std::vector<std::future<absl::Status>>;

  absl::Status Adopt(const internal::Report& report, Syncs& due);

  Blobs& blobs_;
  // What each attempt's success must wait for, by job and fence.
  std::map<std::pair<uint64_t, uint64_t>, Syncs> before_success_;
};

}  // namespace treadle::store
