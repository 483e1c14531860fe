// Decides when one map task's table goes to disk: for want of memory, or as a checkpoint. Each file
// holds what the map task has mapped since the one before. It is a checkpoint once the daemon knows
// which items those were, which it can be told only between two items.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "server/engine/core/job.h"
#include "server/engine/core/memory_watch.h"
#include "server/engine/mapreduce/shuffle.h"
#include "server/engine/mapreduce/table.h"

namespace treadle::engine {

// What a job's checkpoints say, and what its next ones must.
struct Checkpoints {
  std::map<uint64_t, uint64_t> finished;  // The items that are done, from first to end.
  std::map<uint64_t, Stamp> stamps;       // The last that each chunk has given out.
  std::string files_version;
};

// Those methods that return a bool say whether they have emptied the table, in which no pair may
// then be missing that came before. All throw Python's errors.
class Spiller {
 public:
  Spiller(Job& job, Shuffle& shuffle, Table& table, std::string files_version);

  void BeginChunk(uint64_t first);
  // Every item of the chunk before `next` is in the table, with stamps up to `stamp`.
  bool BetweenItems(uint64_t next, bool chunk_ends, Stamp stamp);
  // For an item that emits very many pairs. It is cheap to call.
  bool WithinItem();
  // For a member, after BetweenItems() at the end of a chunk. It does nothing if the last file is
  // too recent for another to be worth its cost.
  bool HandOver(uint64_t next, Stamp stamp);
  // The map task has no more items, and so would have no further chance to make room. A member's
  // table always goes to disk, where the others find it.
  void Close(Stamp stamp);

 private:
  // Updates the engine's count.
  uint64_t Measure();
  bool IsOverBudget(uint64_t budget);
  bool IsUnderestimated();
  bool IsDue(bool chunk_ends);
  bool Spill();
  void Checkpoint(Stamp stamp);

  Job& job_;
  const internal::EngineConfig& config_;
  Shuffle& shuffle_;
  Table& table_;
  const std::string files_version_;

  std::minstd_rand random_;
  double weight_ = 0;        // Of an object, by samples.
  double least_weight_ = 0;  // The same, by the process's growth.
  int64_t unpacked_ = 0;     // The objects that the collector's threshold allows for.
  uint64_t bytes_ = 0;
  MemoryWatch memory_;  // Reset when the table was last empty.

  concurrent::Deadline checked_ = concurrent::Clock::now();
  concurrent::Deadline saved_ = checked_;
  bool can_save_ = true;
  internal::Checkpoint next_;
  std::vector<std::shared_ptr<RunFile>> unreported_;
};

}  // namespace treadle::engine
