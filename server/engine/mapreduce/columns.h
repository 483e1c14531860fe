// Lays (key, value) pairs out as a treadle.v1.Pairs. Packed keys and values go from the tables to
// the client without ever being Python objects here.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "server/engine/map/value_size.h"
#include "server/engine/mapreduce/fold.h"
#include "treadle/v1/payload.pb.h"

namespace treadle::engine {

// Packed values, and objects that could not be packed.
class ColumnBuilder {
 public:
  void Add(KeyResult value);
  void AddKey(const Part& first);
  // See Fold::MergePacked().
  bool AddPacked(const Fold& fold, std::span<const Part> parts);

  size_t size() const { return entries_.size(); }
  // A rough count.
  size_t bytes() const { return packer_.size() + object_bytes_ + objects_size_.bytes(); }
  // `what` completes "cannot pickle ...". The builder is empty again.
  void Finish(v1::Column& column, std::string_view what);

 private:
  struct Entry {
    size_t offset = 0;
    py::object object;
  };

  Packer packer_;
  std::vector<Entry> entries_;
  bool has_objects_ = false;
  size_t object_bytes_ = 0;
  BatchSize objects_size_;
};

struct PairsBuilder {
  // Large enough to be worth a blob; small enough that the client starts early, and as a rule gets
  // it without a further request.
  bool full() const {
    return keys.size() >= 16384 || keys.bytes() + values.bytes() >= (size_t{768} << 10);
  }
  // The serialized message. The builder is empty again.
  std::string Finish();

  ColumnBuilder keys;
  ColumnBuilder values;
};

}  // namespace treadle::engine
