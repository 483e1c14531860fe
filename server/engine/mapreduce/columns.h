// Lays (key, value) pairs out as a treadle.v1.Pairs. Plain keys and native numbers go from the
// tables to the client without ever being Python objects here.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "server/engine/mapreduce/fold.h"

namespace treadle::engine {

class PairsBuilder {
 public:
  // One batch holds plain keys or general ones, never both.
  void AddPlain(std::string_view key, Outcome value);
  void AddGeneral(py::object key, Outcome value);

  size_t size() const { return values_.size(); }
  bool empty() const { return values_.empty(); }
  // Large enough to be worth a blob and a request; small enough that the client starts early.
  bool full() const { return values_.size() >= 32768 || bytes_ >= (size_t{4} << 20); }
  // The serialized message. The builder is empty again.
  std::string Finish();

 private:
  void AddValue(Outcome value);

  std::string plain_keys_;
  std::vector<size_t> offsets_;
  py::list general_keys_;
  std::vector<Outcome> values_;
  size_t bytes_ = 0;  // A rough count.
};

}  // namespace treadle::engine
