// Estimates the sizes of Python objects: in memory, and in a pickle.
#pragma once

#include <cstddef>

#include "absl/container/flat_hash_set.h"
#include "server/engine/core/python.h"

namespace treadle::engine {

// The bytes of an object with what it holds, judged by samples. One that others refer to as well
// counts only with its share, apart from `our_references`.
double Weigh(py::handle object, Py_ssize_t our_references = 0);

// How large a batch of values has grown. It is cheap enough to call for each value.
//
// As in a pickle, a large object that comes again counts once. One that others hold too is likely
// to, and each batch would store it anew; so it counts for less.
class BatchSize {
 public:
  // Call it before the batch takes a reference of its own.
  void Add(py::handle value) { bytes_ += Count(value.ptr(), /*alone=*/true, /*depth=*/0); }
  size_t bytes() const { return bytes_; }
  void Clear() {
    bytes_ = 0;
    large_.clear();
  }

 private:
  size_t Count(PyObject* value, bool alone, int depth);
  size_t CountContents(PyObject* value, bool alone, int depth);

  size_t bytes_ = 0;
  absl::flat_hash_set<const PyObject*> large_;
};

}  // namespace treadle::engine
