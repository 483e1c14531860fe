// What an engine needs to run a job: from memory if the job is new, and otherwise from the store.
// For the coordinator's thread only.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/store/store.h"

namespace treadle::coordinator {

class Runs {
 public:
  explicit Runs(store::Store& store) : store_(store) {}

  // Takes the spec of a job that has just been stored, unless too many wait already.
  void Keep(const store::PublicId& id, store::NewJob& job);
  bool Has(store::JobId job) const { return kept_.contains(job); }
  void Forget(store::JobId job);
  // DATA_LOSS or NOT_FOUND means that the job's own rows are at fault.
  std::vector<absl::StatusOr<internal::Run>> Take(const std::vector<store::JobId>& jobs);

 private:
  struct Kept {
    internal::Run run;
    size_t bytes = 0;
  };

  store::Store& store_;
  absl::flat_hash_map<store::JobId, Kept> kept_;
  size_t bytes_ = 0;
};

}  // namespace treadle::coordinator
