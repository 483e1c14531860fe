// For a job whose general keys are too many to load at once. All its keys, the plain ones too,
// since they may equal those, are written again as general ones, by their hashes in this process.
#pragma once

#include <memory>
#include <random>
#include <vector>

#include "server/engine/mapreduce/run_file.h"

namespace treadle::engine {

// For one task. The files that the runs came from must outlast those that it makes.
class Rehasher {
 public:
  // It holds about `bytes` at a time.
  Rehasher(const Job& job, uint64_t bytes, int partition_bits)
      : job_(job), bytes_(bytes), random_(job.id()), held_(partition_bits) {}

  void Add(Run run);
  std::vector<std::shared_ptr<RunFile>> Finish();

 private:
  void Write(bool only_if_full);

  const Job& job_;
  const uint64_t bytes_;
  std::minstd_rand random_;
  Runs held_;
  std::vector<std::shared_ptr<RunFile>> files_;
};

}  // namespace treadle::engine
