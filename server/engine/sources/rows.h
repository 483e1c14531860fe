// Part of a table, whose items are dicts.
#pragma once

#include <cstdint>
#include <vector>

#include "server/engine/sources/lazy_items.h"

namespace treadle::engine {

// Its columns must be added before its first item is asked for.
class Rows final : public LazyItems {
 public:
  Rows(size_t count, py::object path, uint64_t first_line, py::object explain);

  void AddValues(py::str name, py::list values);
  // The buffers of an Arrow array of strings, from its first row on. Unless `convert` is None, a
  // cell is `convert(text)`, or None if it is empty.
  void AddText(py::str name, const py::buffer& offsets, const py::buffer& bytes,
               py::object convert);

 private:
  struct Column {
    std::string_view Text(size_t offset) const {
      const int32_t* bounds = static_cast<const int32_t*>(offsets.ptr) + offset;
      return {static_cast<const char*>(bytes.ptr) + bounds[0],
              static_cast<size_t>(bounds[1] - bounds[0])};
    }

    py::object name;
    py::object values;  // Null if it has the next three.
    py::buffer_info offsets;
    py::buffer_info bytes;
    py::object convert;
  };

  py::object Make(size_t offset, py::object spent) const override;
  // Returns false if somebody else has `row`, or has changed its keys; or if a cell cannot be made.
  bool Refill(PyObject* row, size_t offset) const;
  Column& AddColumn(py::str name);
  // A new reference; or null, with an error set.
  static PyObject* Cell(const Column& column, size_t offset);

  const size_t count_;
  std::vector<Column> columns_;
  py::dict blank_;  // A copy of it has the right keys, and needs no growing.
};

}  // namespace treadle::engine
