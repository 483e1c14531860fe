// Brings the runs of all lanes together, partition by partition, as the parts of each key.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/engine/mapreduce/fold.h"
#include "server/engine/mapreduce/table.h"

namespace treadle::engine {

using Parts = absl::InlinedVector<Part, 2>;

// The key that came first among `parts`, which are sorted, as a Python object.
py::object FirstKey(const Parts& parts);
void SortParts(Parts& parts);

// Its methods are listed in the order of the stages in which tasks may call them; within a stage,
// different partitions may be worked on at once.
class Shuffle {
 public:
  std::shared_ptr<Runs> AddLane();

  bool HasGeneralKeys() const;
  void GroupGeneral(size_t partition);

  // Leaves out the keys that equal a general one, as 1 equals Fraction(1), and adds them to that.
  std::vector<Parts> GroupPlain(size_t partition);
  // Frees the runs behind what GroupPlain() returned, unless a general key may need them.
  void ReleasePlain(size_t partition);

  std::vector<Parts> TakeGeneral(size_t partition) {
    return std::move(general_.at(partition).keys);
  }

 private:
  struct General {
    py::object index;  // A dict from lookup keys to places in `keys`; null if there are none.
    std::vector<Parts> keys;
  };

  bool JoinGeneral(const Parts& plain);

  std::mutex mutex_;
  std::vector<std::shared_ptr<Runs>> lanes_;
  std::array<General, kPartitions> general_;
  std::atomic<bool> mixed_ = false;
};

}  // namespace treadle::engine
