// A job's input, as numbered items in blocks that load independently.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/engine/core/job.h"

namespace treadle::engine {

inline const PythonModule kSources("treadle_engine.sources");

// Any of the job's tasks may call any public method. All throw Python's errors.
class Source {
 public:
  class Block {
   public:
    // Of a LazyItems, or of a list, in which a sources.Unreadable stands for its error.
    static std::shared_ptr<const Block> Of(py::object items);

    virtual ~Block() = default;
    // What it throws is this item's failure alone. `spent` is null, or an item that the caller is
    // done with, and from which the new one may be made.
    virtual py::object Item(size_t offset, py::object spent) const = 0;
  };

  struct BlockRef {
    bool Contains(uint64_t index) const { return index >= first && index < end; }
    py::object Item(uint64_t index, py::object spent = {}) const {
      return block->Item(index - first, std::move(spent));
    }

    std::shared_ptr<const Block> block;
    uint64_t first = 0;
    uint64_t end = 0;
  };

  virtual ~Source() = default;

  uint64_t total() const { return ends_.empty() ? 0 : ends_.back(); }
  // For an input that can change between attempts.
  virtual std::string version() const { return {}; }
  // Loads it, unless somebody still holds it. So memory grows with the map tasks, not with the
  // input.
  BlockRef BlockOf(uint64_t index);
  // Loads the item anew, since code may have changed the one in its block.
  py::object Reload(uint64_t index);

 protected:
  // Declares the next block. All are declared before the first is asked for.
  void AddBlock(uint64_t items);
  virtual std::shared_ptr<const Block> LoadBlock(size_t number, uint64_t first) = 0;

 private:
  struct Slot {
    PythonMutex mutex;
    std::weak_ptr<const Block> block;
  };

  std::vector<uint64_t> ends_;
  std::deque<Slot> slots_;
};

using SourceReady = std::function<void(const std::shared_ptr<Source>&)>;

// Calls `ready` once the items are counted: at once, or in a later stage of the job.
void OpenSource(Job& job, const v1::Source& source, const SourceReady& ready);

// One for each kind of source.
std::shared_ptr<Source> OpenItems(Job& job, const v1::Items& items);
std::shared_ptr<Source> OpenRange(const v1::Range& range);
std::shared_ptr<Source> OpenResult(Job& job, const std::string& job_id);
std::shared_ptr<Source> OpenBatches(Job& job, const v1::Batches& batches);
void OpenFiles(Job& job, const v1::Files& files, const SourceReady& ready);

// Defines what the readers of files need of this folder.
void DefineSources(py::module_& module);

}  // namespace treadle::engine
