// The end of a share of a MapReduce: cuts its keys into treadle.v1.Partitions, by hashes on which
// all hosts agree. A piece is one or more zstd frames, each of a serialized Run.
//
// A share's items are consecutive, so each key leaves as one part, stamped as if the share were a
// chunk. Only a list that outgrows a batch leaves as several.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "server/engine/core/worker.h"
#include "server/engine/mapreduce/fold.h"
#include "server/engine/mapreduce/shuffle.h"

namespace treadle::engine {

// For one task. Its methods throw Python's errors.
class Partitioner {
 public:
  // It holds at most about `bytes`. `next_batch` is shared by all the job's partitioners.
  Partitioner(Job& job, std::atomic<uint64_t>& next_batch, uint64_t bytes);

  // `parts` are sorted, and are used up. One partitioner's keys are all plain, or all general.
  void Add(Parts parts, bool general, const Fold& fold, Worker& worker);
  // Sends what it holds as a batch of the job's result.
  void Send();

 private:
  uint64_t StableHash(py::handle lookup);
  Group& NewGroup(Run& run, const Part& like, const GeneralKey* key, Stamp stamp);
  void Count(py::handle object);

  Job& job_;
  std::atomic<uint64_t>& next_batch_;
  const uint64_t limit_;
  const Stamp stamp_;
  std::vector<Run> runs_;  // By partition.
  std::string unplaced_type_;
  py::object hash_plain_;

  uint64_t bytes_ = 0;  // A rough count.
  uint64_t objects_ = 0;
  uint64_t weight_ = 0;  // Of the last object that was weighed.
};

}  // namespace treadle::engine
