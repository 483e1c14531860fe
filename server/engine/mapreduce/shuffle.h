// Brings the runs of all map tasks and files together, bucket by bucket, as the parts of each key.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/engine/mapreduce/gc_threshold.h"
#include "server/engine/mapreduce/grouping.h"
#include "server/engine/mapreduce/run_file.h"

namespace treadle::engine {

// The key that came first among `parts`, which are sorted, as a Python object.
py::object FirstKey(Parts parts);
void SortParts(Parts parts);

// Some keys, and the runs that their parts are in.
struct Slice {
  std::vector<Parts> keys;
  std::vector<Part> parts;
  std::shared_ptr<std::vector<Run>> held;
  std::deque<Run> loaded;
};

// Its methods are listed in the order of the stages in which tasks may call them; within a stage,
// several tasks may at once.
class Shuffle {
 public:
  explicit Shuffle(size_t workers) : bits_(PartitionBitsFor(workers)), general_(partitions()) {}

  size_t partitions() const { return size_t{1} << bits_; }

  GcThreshold& gc_threshold() { return gc_threshold_; }

  std::shared_ptr<Runs> AddTask();
  void AddFile(std::shared_ptr<RunFile> file);
  // For members. The first names the files that have been written here since it was last called,
  // and the second adds those that it has named elsewhere.
  std::string PublishFiles();
  void AddPublishedFiles(std::string_view names);

  bool HasGeneralKeys() const;
  uint64_t SpilledWeight(Side side) const;
  size_t files() const { return files_.size(); }
  size_t tasks() const { return task_runs_.size(); }

  // General keys go one of two ways. If they fit in memory, it is these two stages.
  void LoadGeneral(size_t file);
  void GroupGeneral(size_t partition);
  // Otherwise this one, for each file and then each map task. It writes all keys again as general
  // ones, by their hashes in this process; the plain ones too, since they may equal those. It holds
  // about `bytes` at a time. The new files refer to batches of values in the old ones.
  void Rehash(const Job& job, size_t number, uint64_t bytes);

  // Cuts that side's keys into buckets that take about `bytes` each to load. For one task only, and
  // for the plain side first.
  void PlanBuckets(Side side, uint64_t bytes);
  size_t buckets() const { return buckets_.size(); }
  // Each bucket's, once. A plain key that equals a general one, as 1 equals Fraction(1), is left
  // out, and added to that. Members that have the same files agree on the buckets' numbers.
  std::shared_ptr<Slice> SliceOf(size_t bucket_number);
  // Null when there are no more.
  std::shared_ptr<Slice> NextSlice();

 private:
  struct Planned {
    Bucket bucket;
    std::shared_ptr<std::vector<Run>> held;  // The map tasks' runs of its partition.
  };

  // `number` is as for Rehash().
  void ForEachRunOf(const Job& job, size_t number, absl::FunctionRef<void(Run)> take);
  bool JoinGeneral(Parts plain);

  const int bits_;
  GcThreshold gc_threshold_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Runs>> task_runs_;
  std::vector<std::shared_ptr<RunFile>> files_;
  std::vector<std::shared_ptr<RunFile>> rehashed_;  // If there are any, they have all the keys.
  std::vector<Grouping> general_;
  std::deque<Run> joined_;
  std::atomic<bool> mixed_ = false;  // Whether `general_` has the general keys.
  std::span<const std::shared_ptr<RunFile>> to_load_;
  std::vector<Planned> buckets_;
  std::atomic<size_t> next_bucket_ = 0;
};

}  // namespace treadle::engine
