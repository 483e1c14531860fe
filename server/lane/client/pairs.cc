#include "server/lane/client/pairs.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "server/lane/client/dict_hints.h"
#include "server/lane/python/values.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace treadle::lane {
namespace {

constexpr size_t kRecent = size_t{1} << 17;
// Most of the work is waiting for memory, so each loop asks for what it needs this many rows on.
constexpr size_t kAhead = 8;

py::object Text(std::string_view text) {
  // Python's decoder is slow to start. But it has the shortest texts ready made.
  if (text.size() > 1 && std::ranges::all_of(text, [](signed char it) { return it >= 0; })) {
    py::object made = Own(PyUnicode_New(std::ssize(text), 127));
    text.copy(static_cast<char*>(PyUnicode_DATA(made.ptr())), text.size());
    return made;
  }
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

std::vector<std::string_view> Split(std::string_view bytes) {
  std::vector<std::string_view> texts;
  for (size_t start = 0; start <= bytes.size(); start += texts.back().size() + 1) {
    texts.push_back(bytes.substr(start, bytes.find('\0', start) - start));
  }
  return texts;
}

std::vector<uint64_t> Hashes(const std::vector<py::object>& keys) {
  std::vector<uint64_t> hashes(keys.size() + (2 * kAhead));
  for (size_t i = 0; i < keys.size(); ++i) {
    PyObject* later = keys[std::min(i + kAhead, keys.size() - 1)].ptr();
    for (Py_ssize_t at = 0; PyTuple_CheckExact(later) && at < PyTuple_GET_SIZE(later); ++at) {
      __builtin_prefetch(&reinterpret_cast<PyASCIIObject*>(PyTuple_GET_ITEM(later, at))->hash);
    }
    hashes[i] = py::hash(keys[i]);
  }
  return hashes;
}

// These two use the members up.

py::object ToList(std::span<py::object> members) {
  py::object list = Own(PyList_New(std::ssize(members)));
  for (size_t i = 0; i < members.size(); ++i) {
    PyList_SET_ITEM(list.ptr(), i, members[i].release().ptr());
  }
  return list;
}

py::object ToSet(std::span<py::object> members) {
  py::object set = Own(PySet_New(nullptr));
  for (size_t i = 0; i < members.size(); ++i) {
    __builtin_prefetch(members[std::min(i + kAhead, members.size() - 1)].ptr());
    if (PySet_Add(set.ptr(), std::exchange(members[i], {}).ptr()) != 0) {
      throw py::error_already_set();
    }
  }
  return set;
}

}  // namespace

void PairLoader::Add(const py::dict& into, const py::tuple& keys, const py::tuple& values) {
  Objects left = Decode(keys, /*is_field=*/false);
  const Objects right = Decode(values, /*is_field=*/false);
  if (left.size() != right.size()) throw py::value_error("its columns differ in length");
  const std::vector<uint64_t> hashes = Hashes(left);
  for (size_t i = 0; i < left.size(); ++i) {
    const DictHints hints(into.ptr());
    hints.PrefetchIndex(hashes[i + (2 * kAhead)]);
    hints.PrefetchCollision(hashes[i + kAhead]);
    if (PyDict_SetItem(into.ptr(), std::exchange(left[i], {}).ptr(), right[i].ptr()) != 0) {
      throw py::error_already_set();
    }
  }
}

PairLoader::Objects PairLoader::Decode(const py::tuple& column, bool is_field) {
  const auto layout = column[0].cast<std::string>();
  const py::object contents = column[1];
  if (layout == "tuples") return DecodeTuples(contents);
  if (layout == "lists" || layout == "sets") return DecodeCollections(contents, layout == "sets");
  Objects objects;
  if (layout == "pickled") {
    for (const py::handle each : contents)
      objects.push_back(py::reinterpret_borrow<py::object>(each));
    return objects;
  }
  const auto bytes = contents.cast<std::string_view>();
  if (layout == "integers") return Numbers(bytes, PyLong_FromInt64);
  if (layout == "floats") return Numbers(bytes, PyFloat_FromDouble);
  if (is_field) return DecodeFields(Split(bytes));
  for (const std::string_view text : Split(bytes)) objects.push_back(Text(text));
  return objects;
}

PairLoader::Objects PairLoader::DecodeTuples(const py::list& fields) {
  std::vector<Objects> columns;
  bool is_atomic = true;
  for (const py::handle field : fields) {
    const auto layout = field[py::int_(0)].cast<std::string>();
    is_atomic = is_atomic && (layout == "strings" || layout == "integers" || layout == "floats");
    columns.push_back(Decode(field.cast<py::tuple>(), /*is_field=*/true));
    if (columns.back().size() != columns[0].size())
      throw py::value_error("its columns differ in length");
  }
  Objects tuples(columns.empty() ? 0 : columns[0].size());
  for (size_t row = 0; row < tuples.size(); ++row) {
    PyObject* tuple = (tuples[row] = Own(PyTuple_New(std::ssize(columns)))).ptr();
    for (size_t i = 0; i < columns.size(); ++i) {
      PyTuple_SET_ITEM(tuple, i, columns[i][row].release().ptr());
    }
    // The collector would do so too, but only after a visit to each.
    if (is_atomic) PyObject_GC_UnTrack(tuple);
  }
  return tuples;
}

PairLoader::Objects PairLoader::DecodeCollections(const py::tuple& contents, bool as_sets) {
  const auto sizes = contents[0].cast<std::string_view>();
  if (sizes.size() % sizeof(uint32_t) != 0) throw py::value_error("a column of sizes is cut short");
  Objects members = Decode(contents[1].cast<py::tuple>(), /*is_field=*/true);
  Objects collections;
  std::span rest(members);
  for (size_t at = 0; at < sizes.size(); at += sizeof(uint32_t)) {
    uint32_t size = 0;
    std::memcpy(&size, &sizes[at], sizeof(size));
    if (size > rest.size()) throw py::value_error("its columns differ in length");
    collections.push_back(as_sets ? ToSet(rest.first(size)) : ToList(rest.first(size)));
    rest = rest.subspan(size);
  }
  if (!rest.empty()) throw py::value_error("its columns differ in length");
  return collections;
}

PairLoader::Objects PairLoader::DecodeFields(const std::vector<std::string_view>& texts) {
  recent_.resize(kRecent);
  std::vector<uint64_t> hashes(texts.size() + (2 * kAhead));
  std::ranges::transform(texts, hashes.begin(), [](std::string_view text) {
    return XXH3_64bits(text.data(), text.size());
  });
  Objects fields(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    __builtin_prefetch(&recent_[hashes[i + (2 * kAhead)] % kRecent]);
    if (PyObject* later = recent_[hashes[i + kAhead] % kRecent].text.ptr()) {
      __builtin_prefetch(later);
      __builtin_prefetch(reinterpret_cast<PyASCIIObject*>(later) + 1);
    }
    Recent& recent = recent_[hashes[i] % kRecent];
    PyObject* old = recent.text.ptr();
    if (recent.hash != hashes[i] || old == nullptr || !PyUnicode_IS_ASCII(old) ||
        texts[i] != std::string_view(static_cast<const char*>(PyUnicode_DATA(old)),
                                     PyUnicode_GET_LENGTH(old))) {
      recent = {.hash = hashes[i], .text = Text(texts[i])};
    }
    fields[i] = recent.text;
  }
  return fields;
}

}  // namespace treadle::lane
