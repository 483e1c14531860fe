#include "server/engine/mapreduce/keys.h"

#include <cmath>
#include <limits>
#include <string>

#include "absl/cleanup/cleanup.h"

namespace treadle::engine {
namespace {

// Deeper tuples take the general path, where Python guards the stack.
constexpr int kMaxDepth = 16;
constexpr size_t kMaxKeyBytes = size_t{1} << 30;

bool IsNan(PyObject* key) {
  if (PyFloat_Check(key)) return std::isnan(PyFloat_AS_DOUBLE(key));
  if (PyLong_Check(key) || PyNumber_Check(key) == 0) return false;
  // NumPy's and Decimal's NaNs are known only by being unequal to themselves.
  return Own(PyObject_RichCompare(key, key, Py_NE)).equal(py::bool_(true));
}

}  // namespace

inline char* KeyWriter::Extend(size_t bytes) {
  if (size_ + bytes > buffer_.size()) [[unlikely]] {
    buffer_.resize(2 * (size_ + bytes));
  }
  size_ += bytes;
  return buffer_.data() + size_ - bytes;
}

// Returns room for `extra` bytes.
inline char* KeyWriter::PutHeader(Tag tag, size_t size, size_t extra) {
  const bool is_long = size >= kLongSize;
  char* out = Extend(2 + (is_long ? sizeof(uint32_t) : 0) + extra);
  out[0] = static_cast<char>(tag);
  out[1] = static_cast<char>(is_long ? kLongSize : size);
  if (!is_long) [[likely]] {
    return out + 2;
  }
  const auto long_size = static_cast<uint32_t>(size);
  std::memcpy(out + 2, &long_size, sizeof(long_size));
  return out + 2 + sizeof(long_size);
}

inline void KeyWriter::PutSized(Tag tag, std::string_view bytes) {
  std::memcpy(PutHeader(tag, bytes.size(), bytes.size()), bytes.data(), bytes.size());
}

template <typename Number>
void KeyWriter::PutNumber(Tag tag, Number number) {
  char* out = Extend(1 + sizeof(number));
  *out = static_cast<char>(tag);
  std::memcpy(out + 1, &number, sizeof(number));
}

void KeyWriter::PutInteger(PyObject* integer) {
  int overflow = 0;
  const int64_t small = PyLong_AsLongLongAndOverflow(integer, &overflow);
  if (overflow == 0) return PutNumber(Tag::kInteger, small);
  PutSized(Tag::kBigInteger, Own(PyNumber_ToBase(integer, 16)).cast<std::string>());
}

bool KeyWriter::Append(PyObject* key, Written& written) {
  const size_t offset = size_;
  respelled_ = false;
  if (!Encode(key, /*canonical=*/true, 0)) {
    size_ = offset;
    return false;
  }
  const size_t size = size_ - offset;
  if (size > kMaxKeyBytes) throw std::length_error("a key is past the limit of 1 GiB");
  if (respelled_) Encode(key, /*canonical=*/false, 0);
  written = {.offset = offset,
             .size = static_cast<uint32_t>(size),
             .spelling_size = static_cast<uint32_t>(size_ - offset - size)};
  return true;
}

bool KeyWriter::Encode(PyObject* key, bool canonical, int depth) {
  if (PyUnicode_CheckExact(key) && PyUnicode_IS_ASCII(key)) {
    PutSized(Tag::kString, {static_cast<const char*>(PyUnicode_DATA(key)),
                            static_cast<size_t>(PyUnicode_GET_LENGTH(key))});
    return true;
  }
  if (PyLong_CheckExact(key)) {
    PutInteger(key);
    return true;
  }
  if (!PyTuple_CheckExact(key)) return EncodeRare(key, canonical);
  if (depth == kMaxDepth) return false;
  const Py_ssize_t size = PyTuple_GET_SIZE(key);
  PutHeader(Tag::kTuple, size, 0);
  for (Py_ssize_t i = 0; i < size; ++i) {
    if (!Encode(PyTuple_GET_ITEM(key, i), canonical, depth + 1)) return false;
  }
  return true;
}

bool KeyWriter::EncodeRare(PyObject* key, bool canonical) {
  if (PyUnicode_CheckExact(key)) {
    PutSized(Tag::kString,
             py::bytes(Own(PyUnicode_AsEncodedString(key, "utf-8", "surrogatepass"))));
  } else if (PyBytes_CheckExact(key)) {
    PutSized(Tag::kBytes, py::reinterpret_borrow<py::bytes>(key));
  } else if (key == Py_None) {
    *Extend(1) = static_cast<char>(Tag::kNone);
  } else if (PyBool_Check(key) && canonical) {
    respelled_ = true;
    PutInteger(key);
  } else if (PyBool_Check(key)) {
    *Extend(1) = static_cast<char>(key == Py_True ? Tag::kTrue : Tag::kFalse);
  } else if (!PyFloat_CheckExact(key)) {
    return false;
  } else if (const double number = PyFloat_AS_DOUBLE(key); std::isnan(number)) {
    *Extend(1) = static_cast<char>(Tag::kNan);
  } else if (canonical && std::isfinite(number) && number == std::trunc(number)) {
    respelled_ = true;
    PutInteger(Own(PyLong_FromDouble(number)).ptr());
  } else {
    PutNumber(Tag::kFloat, number);
  }
  return true;
}

py::object DecodeKey(KeyReader& reader) {
  switch (reader.ReadTag()) {
    case Tag::kString: {
      const std::string_view text = reader.ReadSized();
      return Own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogatepass"));
    }
    case Tag::kBytes:
      return py::bytes(reader.ReadSized());
    case Tag::kInteger:
      return py::int_(reader.Read<int64_t>());
    case Tag::kBigInteger:
      return Own(PyLong_FromString(std::string(reader.ReadSized()).c_str(), nullptr, 16));
    case Tag::kFloat:
      return py::float_(reader.Read<double>());
    case Tag::kNan:
      return py::float_(std::numeric_limits<double>::quiet_NaN());
    case Tag::kTrue:
      return py::bool_(true);
    case Tag::kFalse:
      return py::bool_(false);
    case Tag::kTuple: {
      const uint32_t size = reader.ReadSize();
      py::tuple tuple(size);
      for (uint32_t i = 0; i < size; ++i) {
        PyTuple_SET_ITEM(tuple.ptr(), i, DecodeKey(reader).release().ptr());
      }
      return tuple;
    }
    case Tag::kNone:
      break;
  }
  return py::none();
}

py::object LookupKey(py::handle key) {
  auto result = py::reinterpret_borrow<py::object>(key);
  if (!PyTuple_Check(key.ptr()))
    return IsNan(key.ptr()) ? py::object(Package().attr("NAN_KEY")) : result;
  if (Py_EnterRecursiveCall(" in a key") != 0) throw py::error_already_set();
  const absl::Cleanup leave = Py_LeaveRecursiveCall;
  const auto tuple = py::reinterpret_borrow<py::tuple>(key);
  py::list fields;
  bool changed = false;
  for (const py::handle field : tuple) {
    const py::object replacement = LookupKey(field);
    changed |= !replacement.is(field);
    fields.append(replacement);
  }
  return changed ? py::tuple(fields) : result;
}

}  // namespace treadle::engine
