#include "server/engine/mapreduce/packer.h"

#include <datetime.h>

#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"

namespace treadle::engine {
namespace {

// Deeper keys are general ones, for which Python guards the stack.
constexpr int kMaxPackedDepth = 16;
constexpr size_t kMaxKeyBytes = size_t{1} << 30;
// Pickle is as fast for longer text, and writes it once however often it comes.
constexpr Py_ssize_t kMaxPackedText = 256;
constexpr Py_ssize_t kMaxSharedTuple = 16;
constexpr size_t kMembersAhead = 8;

struct Library {
  const PyDateTime_CAPI* times;
  PyTypeObject* enum_type;
};

// Not behind a static's guard, on which a thread would block while another imports.
const Library& TheLibrary() {
  static std::atomic<const Library*> library = nullptr;
  if (library.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
    std::ignore = PyDateTimeAPI;  // The header's own variable is not safe for threads.
    const auto* times = static_cast<PyDateTime_CAPI*>(PyCapsule_Import(PyDateTime_CAPSULE_NAME, 0));
    if (times == nullptr) throw py::error_already_set();
    py::object enum_type = py::module_::import("enum").attr("EnumMeta");
    library = new Library{times, reinterpret_cast<PyTypeObject*>(enum_type.release().ptr())};
  }
  return *library.load(std::memory_order_acquire);
}

bool ComparesAs(PyTypeObject* type, const PyTypeObject& base) {
  return type->tp_richcompare == base.tp_richcompare && type->tp_hash == base.tp_hash;
}

template <typename Fields>
std::string_view BytesOfFields(const Fields& fields) {
  return {reinterpret_cast<const char*>(&fields), sizeof(fields)};
}

py::object UnpackText(Tag tag, std::string_view bytes) {
  if (tag == Tag::kText1) {
    return Own(PyUnicode_DecodeLatin1(bytes.data(), std::ssize(bytes), nullptr));
  }
  py::object text = Own(PyUnicode_New(std::ssize(bytes) / static_cast<int>(tag),
                                      tag == Tag::kText2 ? 0xffff : 0x10ffff));
  bytes.copy(static_cast<char*>(PyUnicode_DATA(text.ptr())), bytes.size());
  return text;
}

py::object UnpackMoment(Tag tag, std::string_view bytes) {
  const PyDateTime_CAPI& api = *TheLibrary().times;
  if (tag == Tag::kTimeDelta) {
    const auto [days, seconds, micros] = PackedReader(bytes.data()).Read<std::array<int, 3>>();
    return Own(api.Delta_FromDelta(days, seconds, micros, 0, api.DeltaType));
  }
  const auto at = [bytes](size_t index) -> int { return static_cast<uint8_t>(bytes[index]); };
  const int year = (at(0) << 8) | at(1);
  if (tag == Tag::kDate) return Own(api.Date_FromDate(year, at(2), at(3), api.DateType));
  return Own(api.DateTime_FromDateAndTime(
      year, at(2), at(3), at(4), at(5), at(6), (at(7) << 16) | (at(8) << 8) | at(9),
      tag == Tag::kUtcDateTime ? api.TimeZone_UTC : Py_None, api.DateTimeType));
}

py::object UnpackMembers(Tag tag, PackedReader& reader) {
  const uint32_t size = reader.ReadSize();
  py::object made = Own(tag == Tag::kTuple ? PyTuple_New(size) : PyList_New(size));
  for (PyObject*& member : std::span(PySequence_Fast_ITEMS(made.ptr()), size)) {
    member = Unpack(reader).release().ptr();
  }
  return tag == Tag::kSet ? Own(PySet_New(made.ptr())) : made;
}

}  // namespace

Packer::Packer() { Grow(0); }

void Packer::Grow(size_t more) {
  capacity_ = 2 * (size_ + more + kKeyUnit);
  auto larger = std::make_unique_for_overwrite<char[]>(capacity_);
  std::copy_n(buffer_.get(), size_, larger.get());
  buffer_ = std::move(larger);
}

char* Packer::PutLongHeader(Tag tag, size_t size, size_t extra) {
  if (size > kMaxKeyBytes) throw std::length_error("a key or a list is past the limit of 1 GiB");
  char* out = Extend(2 + sizeof(uint32_t) + extra);
  out[0] = static_cast<char>(tag);
  out[1] = static_cast<char>(kLongSize);
  const auto long_size = static_cast<uint32_t>(size);
  std::memcpy(out + 2, &long_size, sizeof(long_size));
  return out + 2 + sizeof(long_size);
}

inline void Packer::PutSized(Tag tag, std::string_view bytes) {
  std::memcpy(PutHeader(tag, bytes.size(), bytes.size()), bytes.data(), bytes.size());
}

inline void Packer::PutInteger(PyObject* integer) {
  if (auto* it = reinterpret_cast<PyLongObject*>(integer); PyUnstable_Long_IsCompact(it) != 0) {
    return AppendNumber<int64_t>(Tag::kInteger, PyUnstable_Long_CompactValue(it));
  }
  int overflow = 0;
  const int64_t small = PyLong_AsLongLongAndOverflow(integer, &overflow);
  if (overflow == 0) return AppendNumber(Tag::kInteger, small);
  PutSized(Tag::kBigInteger, Own(PyNumber_ToBase(integer, 16)).cast<std::string>());
}

void Packer::PutFloat(double number, Mode mode) {
  if (mode < Mode::kSmallValue && std::isnan(number)) {
    has_nan_ = true;
    *Extend(1) = static_cast<char>(Tag::kNan);
  } else if (mode == Mode::kCanonical && std::isfinite(number) && number == std::trunc(number)) {
    respelled_ = true;
    std::abs(number) < 0x1p63 ? AppendNumber(Tag::kInteger, static_cast<int64_t>(number))
                              : PutInteger(Own(PyLong_FromDouble(number)).ptr());
  } else {
    AppendNumber(Tag::kFloat, number);
  }
}

[[gnu::always_inline]] inline bool Packer::Put(PyObject* object, Mode mode, int depth) {
  if (PyUnicode_CheckExact(object)) {
    if (mode >= Mode::kSmallValue && PyUnicode_GET_LENGTH(object) > kMaxPackedText) return false;
    PutText(object);
    return true;
  }
  if (PyLong_CheckExact(object)) {
    PutInteger(object);
    return true;
  }
  if (!PyTuple_CheckExact(object)) return PutRare(object, mode, depth);
  const Py_ssize_t size = PyTuple_GET_SIZE(object);
  if (mode == Mode::kSmallValue || (mode == Mode::kValue && Py_REFCNT(object) != 1)) {
    // It may be written many times over, so it must be short, and have no tuple two levels down.
    if (size > kMaxSharedTuple) return false;
    depth = std::max(depth, kMaxPackedDepth - 2);
    mode = Mode::kSmallValue;
  }
  return PutMembers(Tag::kTuple, &PyTuple_GET_ITEM(object, 0), size, mode, depth);
}

bool Packer::PutMembers(Tag tag, PyObject* const* members, size_t count, Mode mode, int depth) {
  if (depth == kMaxPackedDepth) return false;
  AppendHeader(tag, count);
  for (size_t i = 0; i < count; ++i) {
    if (i + kMembersAhead < count) __builtin_prefetch(members[i + kMembersAhead]);
    if (!Put(members[i], mode, depth + 1)) return false;
  }
  return true;
}

bool Packer::PutSet(PyObject* set, Mode mode, int depth) {
  const auto& table = *reinterpret_cast<PySetObject*>(set);
  absl::InlinedVector<PyObject*, 32> members;
  members.reserve(table.used);
  for (const setentry& entry : std::span(table.table, table.mask + 1)) {
    // An entry that has been removed has this hash.
    if (entry.key != nullptr && entry.hash != -1) members.push_back(entry.key);
  }
  return PutMembers(Tag::kSet, members.data(), members.size(), mode, depth);
}

bool Packer::PutRare(PyObject* object, Mode mode, int depth) {
  if (PyFloat_CheckExact(object)) {
    PutFloat(PyFloat_AS_DOUBLE(object), mode);
  } else if (PyBytes_CheckExact(object)) {
    if (mode >= Mode::kSmallValue && PyBytes_GET_SIZE(object) > kMaxPackedText) return false;
    PutSized(Tag::kBytes, {PyBytes_AS_STRING(object), static_cast<size_t>(Py_SIZE(object))});
  } else if (object == Py_None) {
    *Extend(1) = static_cast<char>(Tag::kNone);
  } else if (PyBool_Check(object) && mode == Mode::kCanonical) {
    respelled_ = true;
    PutInteger(object);
  } else if (PyBool_Check(object)) {
    *Extend(1) = static_cast<char>(object == Py_True ? Tag::kTrue : Tag::kFalse);
  } else if (PyList_CheckExact(object) || PySet_CheckExact(object)) {
    if (mode != Mode::kValue || Py_REFCNT(object) != 1) return false;
    if (PySet_CheckExact(object)) return PutSet(object, mode, depth);
    return PutMembers(Tag::kList, PySequence_Fast_ITEMS(object), Py_SIZE(object), mode, depth);
  } else {
    return PutMoment(object) || (mode == Mode::kCanonical && PutLocal(object, depth));
  }
  return true;
}

bool Packer::PutMoment(PyObject* object) {
  const PyDateTime_CAPI& api = *TheLibrary().times;
  if (Py_IS_TYPE(object, api.DateType)) {
    PutSized(Tag::kDate, BytesOfFields(reinterpret_cast<PyDateTime_Date*>(object)->data));
  } else if (Py_IS_TYPE(object, api.DeltaType)) {
    const auto& delta = *reinterpret_cast<PyDateTime_Delta*>(object);
    PutSized(Tag::kTimeDelta,
             BytesOfFields(std::array{delta.days, delta.seconds, delta.microseconds}));
  } else if (Py_IS_TYPE(object, api.DateTimeType) && PyDateTime_DATE_GET_FOLD(object) == 0) {
    const PyObject* zone = PyDateTime_DATE_GET_TZINFO(object);
    if (zone != Py_None && zone != api.TimeZone_UTC) return false;
    PutSized(zone == Py_None ? Tag::kDateTime : Tag::kUtcDateTime,
             BytesOfFields(reinterpret_cast<PyDateTime_DateTime*>(object)->data));
  } else {
    return false;
  }
  return true;
}

bool Packer::PutLocal(PyObject* key, int depth) {
  local_ = true;
  PyTypeObject* type = Py_TYPE(key);
  if (PyTuple_Check(key) && ComparesAs(type, PyTuple_Type)) {
    return PutMembers(Tag::kTuple, &PyTuple_GET_ITEM(key, 0), Py_SIZE(key), Mode::kCanonical,
                      depth);
  }
  if (PyUnicode_Check(key) && ComparesAs(type, PyUnicode_Type)) {
    PutText(key);
  } else if (PyLong_Check(key) && ComparesAs(type, PyLong_Type)) {
    PutInteger(key);
  } else if (type->tp_hash != PyObject_HashNotImplemented &&
             PyObject_TypeCheck(type, TheLibrary().enum_type)) {
    AppendNumber(Tag::kAddress, reinterpret_cast<uintptr_t>(key));
  } else {
    return false;
  }
  return true;
}

Packer::Form Packer::AppendOtherKey(PyObject* key, Key& written) {
  respelled_ = local_ = false;
  if (!Put(key, Mode::kCanonical, 0)) {
    size_ = written.offset;
    return Form::kNone;
  }
  if (size_ - written.offset > kMaxKeyBytes) {
    throw std::length_error("a key is past the limit of 1 GiB");
  }
  written.size = Pad(written.offset);
  if (local_) return Form::kLocal;
  if (respelled_) {
    Put(key, Mode::kSpelling, 0);
    written.spelling_size = Pad(written.offset + written.size);
  }
  return Form::kPlain;
}

bool Packer::AppendSmallValue(PyObject* value) {
  const size_t offset = size_;
  if (Put(value, Mode::kSmallValue, 0) && size_ - offset <= kMostSmall) return true;
  size_ = offset;
  return false;
}

bool Packer::AppendSmallSet(PyObject* value) {
  if (!PySet_CheckExact(value) || Py_REFCNT(value) != 1) return false;
  const auto count = static_cast<size_t>(PySet_GET_SIZE(value));
  if (count == 0 || count > kMostSmall / 4) return false;
  const size_t offset = size_;
  respelled_ = local_ = has_nan_ = false;
  if (PutSet(value, Mode::kCanonical, 0) && !respelled_ && !local_ && !has_nan_ &&
      size_ - offset <= kMostSmall) {
    return true;
  }
  size_ = offset;
  return false;
}

bool Packer::AppendValue(PyObject* value) {
  const size_t offset = size_;
  if (Put(value, Mode::kValue, 0)) return true;
  size_ = offset;
  return false;
}

py::object Unpack(PackedReader& reader) {
  switch (const Tag tag = reader.ReadTag()) {
    case Tag::kText1:
    case Tag::kText2:
    case Tag::kText4:
      return UnpackText(tag, reader.ReadSized());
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
    case Tag::kFalse:
      return py::bool_(tag == Tag::kTrue);
    case Tag::kDate:
    case Tag::kDateTime:
    case Tag::kUtcDateTime:
    case Tag::kTimeDelta:
      return UnpackMoment(tag, reader.ReadSized());
    case Tag::kTuple:
    case Tag::kList:
    case Tag::kSet:
      return UnpackMembers(tag, reader);
    case Tag::kNone:
      return py::none();
    case Tag::kAddress:
      break;
  }
  throw std::logic_error("these bytes are not a packed value");
}

}  // namespace treadle::engine
