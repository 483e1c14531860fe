// Takes the items of a map or a MapReduce through the user's function. Its map tasks claim chunks
// of items, and apply the job's RetryPolicy to each. What becomes of an item's output is up to a
// Sink.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "server/engine/core/failures.h"
#include "server/engine/core/job.h"
#include "server/engine/core/memory_watch.h"
#include "server/engine/core/range_set.h"
#include "server/engine/core/worker.h"
#include "server/engine/map/callable.h"
#include "server/engine/map/chunking.h"
#include "server/engine/sources/source.h"

namespace treadle::engine {

// The items that follow the one that a sink is given. By going on to those, it spares each the cost
// of entering the interpreter.
class Feed {
 public:
  struct Item {
    uint64_t index = 0;
    py::handle object;  // Null if the map task must have its turn.
  };
  // Unless it gives none, the item before has succeeded, and no Accept() comes for that one.
  virtual Item Next() = 0;

 protected:
  ~Feed() = default;
};

// One map task's output.
class Sink {
 public:
  virtual ~Sink() = default;

  // Its map task has moved to a worker that has another copy of the function.
  virtual void SetFunction(py::object function) = 0;
  // If chunking is kByInput, `number` is the chunk's place in the input.
  virtual void BeginChunk(uint64_t /*number*/, uint64_t /*first*/) {}
  // Runs the user's function. What it throws is the item's failure, and the item must then leave
  // no trace. If it goes on to the items of `feed`, which may be null, all that follows is about
  // the last one.
  virtual void Process(uint64_t index, py::handle item, Feed* feed) = 0;
  // If Process() has only made a coroutine, gives that up. Its value then comes to Complete().
  virtual py::object TakeCoroutine() { return {}; }
  virtual void Complete(uint64_t /*index*/, py::handle /*value*/) {}
  // Follows each Process() that succeeds. What it throws fails the job.
  virtual void Accept() {}
  // Hands on what has been accepted, and advances the job's progress by it. It is called before any
  // gap in the items, any end of a turn, and several times a second.
  virtual void Flush() = 0;
  // The chunk's items before `next` are over. It comes at the chunk's end, and between items about
  // every 10 ms.
  virtual void Reach(uint64_t /*next*/, bool /*chunk_ends*/) {}
  // For kByInput, at the end of a chunk: puts all that it holds where the job's other members find
  // it. Returns false if it has done that too recently. Close() does it in any case.
  virtual bool HandOver(uint64_t /*next*/) { return true; }
  // There are no more chunks.
  virtual void Close() {}
};

class MapStage : public std::enable_shared_from_this<MapStage> {
 public:
  enum class Chunking : uint8_t {
    kByTime,    // Sized to the items' measured cost.
    kOneByOne,  // With no Flush() between them.
    kByInput,   // The same on every run and for any number of workers. For all the items only.
  };

  struct Plan {
    std::shared_ptr<Source> source;
    std::shared_ptr<Callable> function;
    Chunking chunking = Chunking::kByTime;
    // Called on the map task's first turn.
    std::function<std::unique_ptr<Sink>(py::object function)> make_sink;
    // Failures are ignored: the items are run only to see whether the engine survives.
    bool is_isolation_run = false;
    // For kByInput, items to pass over, from first to end. Each starts a chunk, or follows another.
    std::map<uint64_t, uint64_t> finished;
    // What a member settles with, if anything.
    std::function<std::string()> output;
  };

  MapStage(Job& job, Plan plan);

  // Its units are items; or if chunking is kByInput, these numbers of chunks.
  static RangeSet ChunksOf(const Source& source);
  // Spawns a map task for each worker. It may be called again in a later stage.
  void Start(const RangeSet& units);
  // The same, strictly one item at a time.
  void StartOnSuspects(const RangeSet& suspects);
  // For a member, whose claim log has entered a stage of those units. It has claimed `own`.
  void StartAsMember(RangeSet own, const std::function<void()>& complete);

 private:
  class MapTask;
  struct Chunk {
    Range items;
    uint64_t number = 0;
  };

  void Open(const RangeSet& units, size_t tasks, bool suspects);
  // Without a chunk, the map task counts as gone. `next` is the task's, for PickChunk().
  std::optional<Chunk> Claim(ChunkSize wanted, uint64_t& next);
  std::optional<Range> ClaimUnitsLocked(ChunkSize wanted, uint64_t next)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Range ItemsOfChunk(uint64_t number) const;
  // A map task has come to hold work that no other could finish, or has ceased to.
  void CountHolders(int change);
  // It takes no lock, since it comes for every item.
  std::optional<Chunk> CutOne();
  void GiveBack(Range items);
  // Spawns map tasks until there are enough for the items left, besides those that sleep.
  void SpawnTasks(int more_asleep = 0);
  // The items are coroutines, so there may be more map tasks than workers.
  void Widen();

  Job& job_;
  const Plan plan_;
  std::map<uint64_t, const v1::Failure*> poison_items_;
  bool has_uniform_items_;  // None is a poison item, or needs a deadline of its own.
  MemoryWatch memory_{job_.engine().config.memory_limit()};

  concurrent::Mutex mutex_;
  RangeSet unclaimed_ ABSL_GUARDED_BY(mutex_);  // Unless CutOne() is used.
  // For kOneByOne: each range's end, by how many items follow it. It changes only between stages.
  std::map<uint64_t, uint64_t> ends_by_later_items_;
  std::atomic<uint64_t> uncut_items_ = 0;
  const uint64_t chunks_;       // If chunking is kByInput.
  ClaimLog* claims_ = nullptr;  // Once it has started as a member.
  std::atomic<size_t> width_ = 0;
  bool runs_suspects_ = false;  // It changes only between stages.
  bool widened_ ABSL_GUARDED_BY(mutex_) = false;
  size_t tasks_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t holders_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t asleep_ ABSL_GUARDED_BY(mutex_) = 0;
};

// The job's suspects that are among `items`. They are taken out of those.
RangeSet ExtractSuspects(const Job& job, RangeSet& items);

}  // namespace treadle::engine
