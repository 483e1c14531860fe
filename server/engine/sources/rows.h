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
    py::object name;
    py::object values;  // Null if it has the next three.
    py::buffer_info offsets;
    py::buffer_info bytes;
    py::object convert;
  };

  py::object Make(size_t offset) const override;
  Column& AddColumn(py::str name);
  // A new reference; or null, with an error set.
  static PyObject* Cell(const Column& column, size_t offset);

  const size_t count_;
  std::vector<Column> columns_;
  py::dict blank_;  // A copy of it has the right keys, and needs no growing.
};

}  // namespace treadle::engine
