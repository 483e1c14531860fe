// A block's items, each of which becomes a Python object only on the worker that runs it.
#pragma once

#include <cstdint>

#include "server/engine/core/python.h"

namespace treadle::engine {

// Any thread may call Item().
class LazyItems {
 public:
  // With a `path`, an item comes as (path, its line, item). `explain(offset)` returns or raises for
  // one that cannot be made here.
  LazyItems(py::object path, uint64_t first_line, py::object explain)
      : path_(std::move(path)), first_line_(first_line), explain_(std::move(explain)) {}
  virtual ~LazyItems() = default;

  // `spent` is as for Source::Block::Item().
  py::object Item(size_t offset, py::object spent) const {
    py::object item = Make(offset, std::move(spent));
    if (!item) {
      PyErr_Clear();
      return Explain(explain_, offset);
    }
    if (path_.is_none()) return item;
    return py::make_tuple(path_, first_line_ + offset, item);
  }

 private:
  // Null if it cannot.
  virtual py::object Make(size_t offset, py::object spent) const = 0;
  virtual py::object Explain(const py::object& explain, size_t offset) const {
    return explain(offset);
  }

  const py::object path_;
  const uint64_t first_line_;
  const py::object explain_;
};

}  // namespace treadle::engine
