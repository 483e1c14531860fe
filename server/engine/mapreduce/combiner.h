// The map phase of one walker: runs the mapper, and folds its pairs into the walker's table.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "server/engine/mapreduce/fold.h"
#include "server/engine/mapreduce/keys.h"
#include "server/engine/mapreduce/spiller.h"
#include "server/engine/mapreduce/table.h"
#include "server/engine/walk.h"

namespace treadle::engine {

class Combiner final : public Sink {
 public:
  // Without a `shuffle`, the pairs are checked and dropped. `earlier` must outlast this.
  Combiner(Job& job, py::object mapper, Fold fold, Shuffle* shuffle, const Checkpoints& earlier);

  void BeginChunk(uint64_t number, uint64_t first) override;
  void Process(uint64_t index, py::handle item) override;
  void Accept(Worker& worker) override;
  void Flush() override;
  void Reach(uint64_t next, bool chunk_ends) override;
  void Close() override;

 private:
  // Pairs wait here until their item has succeeded, and until there are enough for the table to
  // work on as a batch.
  struct Pending {
    py::object value;
    KeyWriter::Written plain;  // Its size is zero for a general key.
    uint64_t hash = 0;
    std::optional<uint32_t> guess;
    std::optional<ShortKey> short_key;
  };
  struct Held {
    size_t pairs = 0;
    size_t key_bytes = 0;
    size_t general_keys = 0;
  };

  void Drive();
  static PyObject* Emit(PyObject* self, PyObject* pair);
  bool TakeShortly(PyObject* pair);
  // Returns whether the oldest of `terms_` had to be held, as any other pair is.
  bool SettleTerm();
  void Take(PyObject* pair);
  void CommitIfDue();
  void Hold(PyObject* key, PyObject* value);
  void HoldGeneral(PyObject* key);
  std::optional<ShortKey> ShortKeyOf(PyObject* key, PyObject* value);
  std::string_view KeyOf(const Pending& pending) const {
    return {keys_.data() + pending.plain.offset, pending.plain.size};
  }
  void Commit();
  // Drops all that is held beyond `kept`.
  void Rewind(const Held& kept);

  Job& job_;
  const py::object mapper_;
  const Fold fold_;
  const std::map<uint64_t, Stamp>& earlier_stamps_;
  // Whether the job may go on after an item has failed, so that its pairs must be held to its end.
  const bool atomic_items_;
  Table table_;
  std::unique_ptr<Spiller> spiller_;  // Unless the pairs are dropped.

  // For a mapper that is a generator function: treadle_engine.drive, and what that calls.
  py::object drive_;
  py::object emit_;
  std::exception_ptr thrown_;

  // The item that is being processed.
  uint64_t index_ = 0;
  py::handle item_;
  size_t emitted_ = 0;

  TermQueue terms_;  // They come after all of `pending_`.
  KeyWriter keys_;
  std::vector<Pending> pending_;
  std::vector<Run::GeneralKey> general_keys_;
  Held accepted_pairs_;
  bool needs_python_ = false;

  Stamp stamp_ = 0;
  bool last_was_general_ = false;
  uint64_t accepted_ = 0;
};

}  // namespace treadle::engine
