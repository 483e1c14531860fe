// Puts a MapReduce's result batches into a dict, as treadle._worker.columns does without the
// extension.
#pragma once

#include <pybind11/pybind11.h>

#include <string_view>
#include <vector>

namespace treadle::lane {

namespace py = pybind11;

// For one result, and one thread at a time.
class PairLoader {
 public:
  // A column is (layout, contents), as in treadle.v1.Column: bytes for "strings", "integers" and
  // "floats"; a list of columns for "tuples"; (sizes, column) for "lists" and "sets"; and for
  // "pickled", the list that it loads as. Raises ValueError if they do not fit together.
  void Add(const py::dict& into, const py::tuple& keys, const py::tuple& values);

 private:
  using Objects = std::vector<py::object>;

  Objects Decode(const py::tuple& column, bool is_field);
  Objects DecodeTuples(const py::list& fields);
  Objects DecodeCollections(const py::tuple& contents, bool as_sets);
  Objects DecodeFields(const std::vector<std::string_view>& texts);

  struct Recent {
    uint64_t hash = 0;
    py::object text;
  };
  // Fields and members repeat. Sharing them saves making, hashing and keeping each again.
  std::vector<Recent> recent_;
};

}  // namespace treadle::lane
