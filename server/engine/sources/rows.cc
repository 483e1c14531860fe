#include "server/engine/sources/rows.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"

namespace treadle::engine {
namespace {

// Only what starts with a digit, on which Python's conversions agree with these.
template <typename Number>
bool Parse(std::string_view text, Number& number) {
  const char* end = std::to_address(text.end());
  return absl::ascii_isdigit(text.front()) &&
         std::from_chars(std::to_address(text.begin()), end, number) ==
             std::from_chars_result{end, std::errc()};
}

bool IsAscii(std::string_view text) {
  char bits = 0;
  for (const char byte : text) bits = static_cast<char>(bits | byte);
  return absl::ascii_isascii(bits);
}

// Nobody can tell a string that only its row has from a new one, so it may take other text.
bool Overwrite(PyObject* cell, std::string_view text) {
  if (!PyUnicode_CheckExact(cell) || !PyUnicode_IS_COMPACT_ASCII(cell) ||
      PyUnicode_GET_LENGTH(cell) != std::ssize(text) || PyUnicode_CHECK_INTERNED(cell) != 0 ||
      PyUnstable_Object_IsUniquelyReferenced(cell) == 0 || !IsAscii(text)) {
    return false;
  }
#if PY_MINOR_VERSION < 12
  if (reinterpret_cast<PyASCIIObject*>(cell)->wstr != nullptr) return false;  // A copy of its text.
#endif
  std::ranges::copy(text, static_cast<char*>(PyUnicode_DATA(cell)));
  reinterpret_cast<PyASCIIObject*>(cell)->hash = -1;
  return true;
}

// Cells are short and mostly ASCII, for which the general decoder takes long to set up.
PyObject* Decode(std::string_view text) {
  if (text.size() < 2 || !IsAscii(text)) {
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), nullptr);
  }
  PyObject* string = PyUnicode_New(std::ssize(text), 127);
  if (string != nullptr) std::ranges::copy(text, static_cast<char*>(PyUnicode_DATA(string)));
  return string;
}

bool Is(const py::object& object, const PyTypeObject& type) {
  return object.ptr() == &type.ob_base.ob_base;
}

}  // namespace

Rows::Rows(size_t count, py::object path, uint64_t first_line, py::object explain)
    : LazyItems(std::move(path), first_line, std::move(explain)), count_(count) {}

Rows::Column& Rows::AddColumn(py::str name) {
  // It is then immortal, so workers share no count; and is the very key that a mapper asks for.
  PyObject* interned = name.release().ptr();
  PyUnicode_InternInPlace(&interned);
  Column& column = columns_.emplace_back(Own(interned));
  blank_[column.name] = py::none();
  return column;
}

void Rows::AddValues(py::str name, py::list values) {
  if (values.size() != count_) throw py::value_error("a column has the wrong length");
  AddColumn(std::move(name)).values = std::move(values);
}

void Rows::AddText(py::str name, const py::buffer& offsets, const py::buffer& bytes,
                   py::object convert) {
  Column& column = AddColumn(std::move(name));
  column.offsets = offsets.request();
  column.bytes = bytes.request();
  column.convert = std::move(convert);
  if (std::cmp_less(column.offsets.size * column.offsets.itemsize,
                    (count_ + 1) * sizeof(int32_t))) {
    throw py::value_error("a column has the wrong length");
  }
}

PyObject* Rows::Cell(const Column& column, size_t offset) {
  if (column.values) return PyList_GetItemRef(column.values.ptr(), static_cast<Py_ssize_t>(offset));
  const std::string_view text = column.Text(offset);
  if (column.convert.is_none()) return Decode(text);
  if (text.empty()) return Py_NewRef(Py_None);
  if (double real = 0; Is(column.convert, PyFloat_Type) && Parse(text, real)) {
    return PyFloat_FromDouble(real);
  }
  if (int64_t integer = 0; Is(column.convert, PyLong_Type) && Parse(text, integer)) {
    return PyLong_FromInt64(integer);
  }
  const py::object decoded = Steal(Decode(text));
  return decoded ? PyObject_CallOneArg(column.convert.ptr(), decoded.ptr()) : nullptr;
}

bool Rows::Refill(PyObject* row, size_t offset) const {
  if (!PyDict_CheckExact(row) || PyUnstable_Object_IsUniquelyReferenced(row) == 0 ||
      std::cmp_not_equal(PyDict_GET_SIZE(row), columns_.size())) {
    return false;
  }
  Py_ssize_t at = 0;
  for (const Column& column : columns_) {
    PyObject* name = nullptr;
    PyObject* old = nullptr;
    if (PyDict_Next(row, &at, &name, &old) == 0 || name != column.name.ptr()) return false;
    if (!column.values && column.convert.is_none() && Overwrite(old, column.Text(offset))) continue;
    const py::object cell = Steal(Cell(column, offset));
    if (!cell || PyDict_SetItem(row, name, cell.ptr()) != 0) {
      PyErr_Clear();
      return false;
    }
  }
  return true;
}

// Making and freeing a dict and its strings costs more than most mappers do.
py::object Rows::Make(size_t offset, py::object spent) const {
  if (spent && Refill(spent.ptr(), offset)) return spent;
  py::object row = Own(PyDict_Copy(blank_.ptr()));
  for (const Column& column : columns_) {
    const py::object cell = Steal(Cell(column, offset));
    if (!cell) return {};
    if (PyDict_SetItem(row.ptr(), column.name.ptr(), cell.ptr()) != 0)
      throw py::error_already_set();
  }
  return row;
}

}  // namespace treadle::engine
