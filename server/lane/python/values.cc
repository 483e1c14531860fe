// A body is a tag and its contents, which may be more of the same; and then the pieces, such as
// arrays' data, that those refer to in order. It starts with the size of the first part.
#include "server/lane/python/values.h"

#include <pybind11/numpy.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

namespace treadle::lane {
namespace {

enum class Tag : uint8_t {
  kNone,
  kFalse,
  kTrue,
  kSmallInt,
  kInt,
  kFloat,
  kText,
  kBytes,
  kTuple,
  kList,
  kDict,
  kArray,
  kPickle
};

constexpr int kMaxDepth = 16;
constexpr size_t kMaxMutables = 64;
// Pickle is as fast past this, and does not write out again what comes twice.
constexpr size_t kMaxHead = size_t{1} << 20;
constexpr size_t kMaxPieces = 64;
constexpr size_t kSmallestPiece = 4096;
constexpr size_t kMaxDimensions = 32;

// NumPy's numbers for bool to complex long double, and for half.
bool IsNumeric(int type) { return (type >= 0 && type <= 16) || type == 23; }

struct Attachment {
  std::shared_ptr<Mapping> mapping;
};

class Encoder {
 public:
  bool Add(PyObject* value, int depth) {
    const PyTypeObject* type = Py_TYPE(value);
    if (type == &PyLong_Type) {
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
      if (overflow != 0) return false;
      // With one of these as its argument, a task's body needs no allocation.
      if (std::in_range<int32_t>(number)) return Put(Tag::kSmallInt, static_cast<int32_t>(number));
      return Put(Tag::kInt, number);
    }
    if (value == Py_None) return Put(Tag::kNone);
    if (type == &PyBool_Type) return Put(value == Py_True ? Tag::kTrue : Tag::kFalse);
    if (type == &PyFloat_Type) return Put(Tag::kFloat, PyFloat_AS_DOUBLE(value));
    if (type == &PyUnicode_Type) return AddText(value);
    if (type == &PyBytes_Type) {
      return AddBytes(Tag::kBytes, value, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
    }
    if (depth == kMaxDepth) return false;
    if (type == &PyTuple_Type) return AddMembers(Tag::kTuple, value, depth);
    if (type == &PyList_Type) {
      return IsNew(value) && AddMembers(Tag::kList, Own(PyList_AsTuple(value)).ptr(), depth);
    }
    if (type == &PyDict_Type) return IsNew(value) && AddDict(value, depth);
    return std::string_view(type->tp_name) == "numpy.ndarray" && IsNew(value) && AddArray(value);
  }

  void AddPickle(const py::list& parts) {
    Put(Tag::kPickle, static_cast<uint32_t>(parts.size()));
    for (const py::handle part : parts) {
      const py::object view = Own(PyMemoryView_GetContiguous(part.ptr(), PyBUF_READ, 'A'));
      const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
      Put(static_cast<uint64_t>(buffer.len));
      AddPiece(view.ptr(), buffer.buf, buffer.len);
    }
  }

  Body Finish() {
    const auto size = static_cast<uint32_t>(head_.size());
    std::memcpy(head_.data(), &size, sizeof(size));
    if (piece_bytes_ <= Ring::kMaxBody) return Body(std::move(head_), pieces_);
    const py::gil_scoped_release detached;
    return Body(std::move(head_), pieces_);
  }

 private:
  template <typename... Fields>
  bool Put(const Fields&... fields) {
    (head_.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
    return head_.size() <= kMaxHead;
  }

  bool IsNew(PyObject* value) {
    const auto is_it = [&](const py::object& it) { return it.ptr() == value; };
    if (mutables_.size() == kMaxMutables || std::ranges::any_of(mutables_, is_it)) return false;
    mutables_.push_back(py::reinterpret_borrow<py::object>(value));
    return true;
  }

  bool AddPiece(PyObject* owner, const void* data, size_t size) {
    owners_.push_back(py::reinterpret_borrow<py::object>(owner));
    pieces_.emplace_back(static_cast<const char*>(data), size);
    piece_bytes_ += size;
    return pieces_.size() <= kMaxPieces;
  }

  bool AddBytes(Tag tag, PyObject* owner, const char* data, size_t size) {
    if (!Put(tag, uint64_t{size})) return false;
    if (size >= kSmallestPiece) return IsNew(owner) && AddPiece(owner, data, size);
    head_.append(data, size);
    return true;
  }

  bool AddText(PyObject* text) {
    Py_ssize_t size = 0;
    const char* data = PyUnicode_AsUTF8AndSize(text, &size);
    if (data == nullptr) PyErr_Clear();  // It has a lone surrogate.
    return data != nullptr && AddBytes(Tag::kText, text, data, size);
  }

  bool AddMembers(Tag tag, PyObject* tuple, int depth) {
    const Py_ssize_t size = PyTuple_GET_SIZE(tuple);
    bool plain = Put(tag, static_cast<uint32_t>(size));
    for (Py_ssize_t i = 0; plain && i < size; ++i)
      plain = Add(PyTuple_GET_ITEM(tuple, i), depth + 1);
    return plain;
  }

  bool AddDict(PyObject* dict, int depth) {
    const py::object copy = Own(PyDict_Copy(dict));  // Another thread may be changing it.
    bool plain = Put(Tag::kDict, static_cast<uint32_t>(PyDict_GET_SIZE(copy.ptr())));
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; plain && PyDict_Next(copy.ptr(), &at, &key, &value) != 0;) {
      plain = Add(key, depth + 1) && Add(value, depth + 1);
    }
    return plain;
  }

  bool AddArray(PyObject* value) {
    const auto array = py::reinterpret_borrow<py::array>(value);
    const py::dtype type = array.dtype();
    // Any other than NumPy's own instance may have another byte order, or metadata.
    if (!IsNumeric(type.num()) || !type.is(py::dtype(type.num())) || !array.writeable() ||
        (array.flags() & py::array::c_style) == 0 ||
        std::cmp_greater(array.ndim(), kMaxDimensions)) {
      return false;
    }
    Put(Tag::kArray, static_cast<uint8_t>(type.num()), static_cast<uint8_t>(array.ndim()));
    for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) Put(array.shape(axis));
    return AddPiece(value, array.data(), array.nbytes());
  }

  std::string head_ = std::string(sizeof(uint32_t), '\0');
  std::vector<std::string_view> pieces_;
  size_t piece_bytes_ = 0;
  std::vector<py::object> owners_;
  std::vector<py::object> mutables_;
};

class Decoder {
 public:
  explicit Decoder(const Body& body) : body_(body), head_(body.bytes()) {
    pieces_end_ = Get<uint32_t>();
    head_ = Take(pieces_end_ - sizeof(uint32_t));
  }

  py::object Next(int depth) {
    if (depth > kMaxDepth) throw ProtocolError("a value is nested too deeply");
    switch (const auto tag = Get<Tag>()) {
      case Tag::kNone:
        return py::none();
      case Tag::kFalse:
      case Tag::kTrue:
        return py::bool_(tag == Tag::kTrue);
      case Tag::kSmallInt:
        return Own(PyLong_FromLong(Get<int32_t>()));
      case Tag::kInt:
        return Own(PyLong_FromLongLong(Get<int64_t>()));
      case Tag::kFloat:
        return Own(PyFloat_FromDouble(Get<double>()));
      case Tag::kText:
      case Tag::kBytes: {
        const auto size = Get<uint64_t>();
        const std::string_view bytes = size >= kSmallestPiece ? TakePiece(size) : Take(size);
        return Own((tag == Tag::kText ? PyUnicode_FromStringAndSize : PyBytes_FromStringAndSize)(
            bytes.data(), std::ssize(bytes)));
      }
      case Tag::kTuple:
        return NextTuple(depth);
      case Tag::kList:
        return py::list(NextTuple(depth));
      case Tag::kDict:
        return NextDict(depth);
      case Tag::kArray:
        return NextArray();
      case Tag::kPickle:
        return NextParts();
    }
    throw ProtocolError("a value is of no known kind");
  }

 private:
  std::string_view Take(size_t size) {
    if (size > head_.size()) throw ProtocolError("a value is cut short");
    return std::exchange(head_, head_.substr(size)).substr(0, size);
  }

  template <typename Field>
  Field Get() {
    Field field{};
    std::memcpy(&field, Take(sizeof(field)).data(), sizeof(field));
    return field;
  }

  uint32_t GetCount() {
    const auto count = Get<uint32_t>();
    if (count > head_.size()) throw ProtocolError("a value is cut short");
    return count;
  }

  std::string_view TakePiece(size_t size) {
    const std::string_view all = body_.bytes();
    const size_t start = Body::Align(pieces_end_);
    if (start > all.size() || size > all.size() - start)
      throw ProtocolError("a buffer is cut short");
    pieces_end_ = start + size;
    return all.substr(start, size);
  }

  py::object View(std::string_view piece) {
    if (!whole_) whole_ = py::memoryview(py::cast(Attachment{writable_}));
    const py::ssize_t start = piece.data() - body_.bytes().data();
    return whole_[py::slice(start, start + std::ssize(piece), 1)];
  }

  py::object NextTuple(int depth) {
    const uint32_t count = GetCount();
    py::object tuple = Own(PyTuple_New(count));
    for (uint32_t i = 0; i < count; ++i)
      PyTuple_SET_ITEM(tuple.ptr(), i, Next(depth + 1).release().ptr());
    return tuple;
  }

  py::object NextDict(int depth) {
    py::dict dict;
    for (uint32_t count = GetCount(); count > 0; --count) {
      const py::object key = Next(depth + 1);
      dict[key] = Next(depth + 1);
    }
    return dict;
  }

  py::object NextArray() {
    const auto number = Get<uint8_t>();
    std::vector<py::ssize_t> shape(Get<uint8_t>());
    if (!IsNumeric(number) || shape.size() > kMaxDimensions)
      throw ProtocolError("an array is malformed");
    const py::dtype type(number);
    size_t size = type.itemsize();
    for (py::ssize_t& length : shape) {
      length = Get<py::ssize_t>();
      if (length < 0 || __builtin_mul_overflow(size, length, &size))
        throw ProtocolError("an array is malformed");
    }
    const std::string_view data = TakePiece(size);
    if (writable_ != nullptr) {
      const char* start = writable_->bytes().data() + (data.data() - body_.bytes().data());
      return py::array(type, std::move(shape), start, View(data));
    }
    py::array array(type, std::move(shape));
    data.copy(static_cast<char*>(array.mutable_data()), size);
    return array;
  }

  py::object NextParts() {
    py::list parts;
    for (uint32_t count = GetCount(); count > 0; --count) {
      const std::string_view part = TakePiece(Get<uint64_t>());
      parts.append(writable_ != nullptr ? View(part) : py::bytearray(part.data(), part.size()));
    }
    return parts;
  }

  const Body& body_;
  const std::shared_ptr<Mapping> writable_ = body_.ClaimWritable();
  std::string_view head_;
  size_t pieces_end_ = 0;
  py::object whole_;
};

}  // namespace

void DefineAttachmentType(py::module_& module) {
  py::class_<Attachment>(module, "Attachment", py::buffer_protocol(), py::module_local())
      .def_buffer([](const Attachment& attachment) {
        const std::span<char> bytes = attachment.mapping->bytes();
        return py::buffer_info(reinterpret_cast<uint8_t*>(bytes.data()), std::ssize(bytes));
      });
}

std::optional<Body> EncodePlain(py::handle value) {
  Encoder encoder;
  if (!encoder.Add(value.ptr(), 0)) return std::nullopt;
  return encoder.Finish();
}

Body EncodePickle(const py::list& parts) {
  Encoder encoder;
  encoder.AddPickle(parts);
  return encoder.Finish();
}

bool IsPickle(const Body& body) {
  const std::string_view bytes = body.bytes();
  return bytes.size() > sizeof(uint32_t) &&
         static_cast<Tag>(bytes[sizeof(uint32_t)]) == Tag::kPickle;
}

py::object Decode(const Body& body) { return Decoder(body).Next(0); }

}  // namespace treadle::lane
