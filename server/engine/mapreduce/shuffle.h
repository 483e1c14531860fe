// Brings the runs of all walkers and files together, bucket by bucket, as the parts of each key.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/engine/mapreduce/key_index.h"
#include "server/engine/mapreduce/run_file.h"
#include "server/engine/mapreduce/values.h"

namespace treadle::engine {

using Parts = absl::InlinedVector<Part, 2>;

// The key that came first among `parts`, which are sorted, as a Python object.
py::object FirstKey(const Parts& parts);
void SortParts(Parts& parts);

// Some keys, and the runs that their parts are in.
struct Slice {
  std::vector<Parts> keys;
  std::shared_ptr<std::vector<Run>> held;
  std::deque<Run> loaded;
};

// Its methods are listed in the order of the stages in which tasks may call them; within a stage,
// several tasks may at once.
class Shuffle {
 public:
  explicit Shuffle(size_t workers) : bits_(PartitionBitsFor(workers)), general_(partitions()) {}

  size_t partitions() const { return size_t{1} << bits_; }

  std::shared_ptr<Runs> AddWalker();
  void AddFile(std::shared_ptr<RunFile> file);

  bool HasGeneralKeys() const;
  uint64_t SpilledWeight(Side side) const;
  size_t files() const { return files_.size(); }
  size_t walkers() const { return walkers_.size(); }

  // General keys go one of two ways. If they fit in memory, it is these two stages.
  void LoadGeneral(size_t file);
  void GroupGeneral(size_t partition);
  // Otherwise this one, for each file and then each walker. See Rehasher.
  void Rehash(const Job& job, size_t number, uint64_t bytes);

  // Cuts that side's keys into buckets that take about `bytes` each to load. For one task only, and
  // for the plain side first.
  void PlanBuckets(Side side, uint64_t bytes);
  // Null when there are no more. A plain key that equals a general one, as 1 equals Fraction(1), is
  // left out, and added to that.
  std::shared_ptr<Slice> NextSlice();

 private:
  struct General {
    void Add(Run& run);
    // For KeyIndex: whether an entry is this key.
    auto Matching(const GeneralKey& key) const {
      return [this, &key](uint32_t entry) {
        const auto& [run, group] = keys[entry].front();
        return run->GeneralKeyOf(*group).Matches(key.hash, key.lookup);
      };
    }

    KeyIndex index;
    std::vector<Parts> keys;
    // Parts of plain keys, for these places in `keys`, which other tasks are still reading.
    std::vector<std::pair<uint32_t, Part>> joined;
  };
  struct Planned {
    Bucket bucket;
    std::shared_ptr<std::vector<Run>> held;  // The walkers' runs of its partition.
  };

  bool JoinGeneral(const Parts& plain);

  const int bits_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Runs>> walkers_;
  std::vector<std::shared_ptr<RunFile>> files_;
  std::vector<std::shared_ptr<RunFile>> rehashed_;  // If there are any, they have all the keys.
  std::vector<General> general_;
  std::deque<Run> joined_;
  std::atomic<bool> mixed_ = false;  // Whether `general_` has the general keys.
  std::span<const std::shared_ptr<RunFile>> to_load_;
  std::vector<Planned> buckets_;
  std::atomic<size_t> next_bucket_ = 0;
};

}  // namespace treadle::engine
