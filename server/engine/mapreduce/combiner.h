// The map phase of one map task: runs the mapper, and folds its pairs into the map task's table.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <vector>

#include "server/engine/map/map_stage.h"
#include "server/engine/mapreduce/fold.h"
#include "server/engine/mapreduce/mapper_loop.h"
#include "server/engine/mapreduce/packer.h"
#include "server/engine/mapreduce/spiller.h"
#include "server/engine/mapreduce/table.h"

namespace treadle::engine {

class Combiner final : public Sink {
 public:
  // Without a `shuffle`, the pairs are checked and dropped. `earlier` must outlast this.
  Combiner(Job& job, py::object mapper, Fold fold, Shuffle* shuffle, const Checkpoints& earlier);

  void SetFunction(py::object functions) override;
  void BeginChunk(uint64_t number, uint64_t first) override;
  void Process(uint64_t index, py::handle item, Feed* feed) override;
  void Accept() override;
  void Flush() override;
  void Reach(uint64_t next, bool chunk_ends) override;
  bool HandOver(uint64_t next) override;
  void Close() override;

 private:
  // Pairs wait here until their item has succeeded, and until there are enough for the table to
  // work on as a batch. What is not a number or packed is in `objects_`.
  struct Pending {
    Packer::Key key;
    uint64_t hash;
    Number number;
    uint32_t guess;
    uint8_t value_size;  // If not zero, the value is packed behind the key.
    bool has_key_object;
  };
  struct Held {
    size_t pairs = 0;
    size_t bytes = 0;
    size_t objects = 0;
  };

  friend MapperLoop<Combiner>;
  py::handle NextItem();
  void Take(PyObject* key, PyObject*& value, bool is_alone);

  void HoldKeyObject(PyObject* key, Packer::Form form, bool is_alone, Pending& pending);
  void HoldValue(PyObject*& value, bool is_alone, Pending& pending);
  void NoteAccepted();
  void CommitWithinItem();
  // For pairs that are not just those of an item that is still running.
  void CommitAsJob();
  void Commit();
  void PrefetchPartials(std::span<const Pending> batch) const;
  // Drops all that is held beyond `kept`.
  void Rewind(const Held& kept);
  void EndRange();
  // The table has been emptied.
  void Cut() { range_.first = ++range_.last; }

  Job& job_;
  Fold fold_;
  const std::map<uint64_t, Stamp>& earlier_stamps_;
  // Whether the job may go on after an item has failed, so that its pairs must be held to its end.
  const bool atomic_items_;
  Table table_;
  std::unique_ptr<Spiller> spiller_;  // Unless the pairs are dropped.

  MapperLoop<Combiner> loop_;
  // The contextvars.Context of `combine`. That runs while some item's mapper is suspended, which
  // may be inside a decimal.localcontext().
  py::object combine_context_ = Own(PyContext_CopyCurrent());
  // It is the job's failure rather than an item's, and so waits for Accept().
  std::exception_ptr commit_error_;

  // The item that is being processed.
  Feed* feed_ = nullptr;
  Feed::Item item_;
  bool has_begun_ = false;
  size_t emitted_ = 0;  // Those of its pairs that have been committed.

  Packer packer_;
  std::vector<Pending> pending_;  // The first `held_` of them.
  size_t held_ = 0;
  std::vector<py::object> objects_;
  Held accepted_pairs_;
  bool runs_python_ = false;  // Committing them may run the user's code.
  bool is_urgent_ = false;    // One of them may be large, or must be told by its item.

  StampRange range_;  // Its last stamp is the current one.
  bool has_range_ = false;
  uint64_t accepted_ = 0;
};

}  // namespace treadle::engine
