// What an engine needs to run a job: from memory if the job is new, and otherwise from the store.
// For the coordinator's thread only.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/store/store.h"

namespace treadle::coordinator {

class JobLoader {
 public:
  // The calls of a series share their `run`, which leaves their ids and arguments to `call`.
  struct Loaded {
    std::shared_ptr<internal::Run> run;
    std::optional<internal::RunNext> call;
  };

  explicit JobLoader(store::Store& store) : store_(store) {}

  // Takes the spec of a job or series that has just been stored, unless too many wait already.
  void Keep(const store::PublicId& first, store::NewJob& job);
  bool Has(store::JobId job) const { return kept_.contains(job); }
  void Forget(store::JobId job);
  // DATA_LOSS or NOT_FOUND means that the job's own rows are at fault.
  std::vector<absl::StatusOr<Loaded>> Take(const std::vector<store::JobId>& jobs);

 private:
  struct Kept {
    std::shared_ptr<internal::Run> run;
    store::PublicId id;
    std::optional<std::string> arguments;
    size_t bytes = 0;
  };

  store::Store& store_;
  absl::flat_hash_map<store::JobId, Kept> kept_;
  size_t bytes_ = 0;
};

}  // namespace treadle::coordinator
