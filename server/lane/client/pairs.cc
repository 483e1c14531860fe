#include "server/lane/client/pairs.h"

#include <algorithm>
#include <cstring>

#include "server/lane/python/values.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace treadle::lane {
namespace {

constexpr size_t kRecent = size_t{1} << 16;

py::object Text(std::string_view text) {
  return Own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogatepass"));
}

template <typename Number>
std::vector<py::object> Numbers(std::string_view bytes, PyObject* (*make)(Number)) {
  if (bytes.size() % sizeof(Number) != 0) throw py::value_error("a column of numbers is cut short");
  std::vector<py::object> numbers(bytes.size() / sizeof(Number));
  for (size_t i = 0; i < numbers.size(); ++i) {
    Number number{};
    std::memcpy(&number, &bytes[i * sizeof(number)], sizeof(number));
    numbers[i] = Own(make(number));
  }
  return numbers;
}

}  // namespace

void PairLoader::Add(const py::dict& into, const py::tuple& keys, const py::tuple& values) {
  const Objects left = Decode(keys, /*is_field=*/false);
  const Objects right = Decode(values, /*is_field=*/false);
  if (left.size() != right.size()) throw py::value_error("its columns differ in length");
  for (size_t i = 0; i < left.size(); ++i) {
    if (PyDict_SetItem(into.ptr(), left[i].ptr(), right[i].ptr()) != 0)
      throw py::error_already_set();
  }
}

PairLoader::Objects PairLoader::Decode(const py::tuple& column, bool is_field) {
  const auto layout = column[0].cast<std::string>();
  const py::object contents = column[1];
  if (layout == "tuples") return DecodeTuples(contents);
  Objects objects;
  if (layout == "pickled") {
    for (const py::handle each : contents)
      objects.push_back(py::reinterpret_borrow<py::object>(each));
    return objects;
  }
  const auto bytes = contents.cast<std::string_view>();
  if (layout == "integers") return Numbers(bytes, PyLong_FromInt64);
  if (layout == "floats") return Numbers(bytes, PyFloat_FromDouble);
  for (size_t start = 0; start <= bytes.size();) {
    const std::string_view text = bytes.substr(start, bytes.find('\0', start) - start);
    objects.push_back(is_field ? Field(text) : Text(text));
    start += text.size() + 1;
  }
  return objects;
}

PairLoader::Objects PairLoader::DecodeTuples(const py::list& fields) {
  std::vector<Objects> columns;
  for (const py::handle field : fields) {
    columns.push_back(Decode(field.cast<py::tuple>(), /*is_field=*/true));
    if (columns.back().size() != columns[0].size())
      throw py::value_error("its columns differ in length");
  }
  Objects tuples(columns.empty() ? 0 : columns[0].size());
  for (size_t row = 0; row < tuples.size(); ++row) {
    PyObject* tuple = (tuples[row] = Own(PyTuple_New(std::ssize(columns)))).ptr();
    bool is_atomic = true;
    for (size_t i = 0; i < columns.size(); ++i) {
      PyObject* field = columns[i][row].release().ptr();
      is_atomic = is_atomic && !PyType_IS_GC(Py_TYPE(field));
      PyTuple_SET_ITEM(tuple, i, field);
    }
    // The collector would do so too, but only after a visit to each.
    if (is_atomic) PyObject_GC_UnTrack(tuple);
  }
  return tuples;
}

py::object PairLoader::Field(std::string_view text) {
  if (recent_.empty()) recent_.resize(kRecent);
  const uint64_t hash = XXH3_64bits(text.data(), text.size());
  Recent& recent = recent_[hash % kRecent];
  PyObject* old = recent.text.ptr();
  if (recent.hash != hash || old == nullptr || !PyUnicode_IS_ASCII(old) ||
      text != std::string_view(static_cast<const char*>(PyUnicode_DATA(old)),
                               PyUnicode_GET_LENGTH(old))) {
    recent = {.hash = hash, .text = Text(text)};
  }
  return recent.text;
}

}  // namespace treadle::lane
