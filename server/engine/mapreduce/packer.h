// Between Python objects and the bytes of packed.h.
#pragma once

#include <bit>
#include <cstddef>
#include <memory>
#include <string_view>

#include "server/engine/core/python.h"
#include "server/engine/mapreduce/packed.h"

namespace treadle::engine {

// A buffer of packed keys and values.
class Packer {
 public:
  enum class Form : uint8_t {
    kPlain,
    // The key has members of enums, or subclasses that compare as their plain bases do. Its bytes
    // cannot give it back, but while it lives, any key with the same bytes equals it.
    kLocal,
    kNone,  // Nothing was written.
  };
  struct Key {
    size_t offset = 0;
    uint32_t size = 0;
    // If the key is not in canonical form, as True or 1.0 are not, its own follows in this many
    // bytes.
    uint32_t spelling_size = 0;
  };

  Packer();

  [[gnu::always_inline]] Form AppendKey(PyObject* key, Key& written) {
    written = {.offset = size()};
    if (!PyUnicode_CheckExact(key)) return AppendOtherKey(key, written);
    PutText(key);
    written.size = Pad(written.offset);
    return Form::kPlain;
  }
  // These do nothing, and return false, unless the value is plain and worth packing. A list or a
  // set is that only if nothing else refers to it.
  bool AppendValue(PyObject* value);
  // It takes no list or set, and nothing past `kMostSmall` bytes.
  bool AppendSmallValue(PyObject* value);
  // It takes a set that is as small, and not empty, whose members are equal only if their bytes
  // are.
  bool AppendSmallSet(PyObject* value);
  static constexpr size_t kMostSmall = 128;

  template <typename Number>
  void AppendNumber(Tag tag, Number number) {
    char* out = Extend(1 + sizeof(number));
    *out = static_cast<char>(tag);
    std::memcpy(out + 1, &number, sizeof(number));
  }
  // Its `members` must follow.
  void AppendHeader(Tag tag, size_t members) { PutHeader(tag, members, 0); }
  void AppendPacked(std::string_view bytes) { bytes.copy(Extend(bytes.size()), bytes.size()); }

  const char* data() const { return buffer_.get(); }
  size_t size() const { return size_; }
  void Truncate(size_t size) { size_ = size; }

 private:
  enum class Mode : uint8_t { kCanonical, kSpelling, kSmallValue, kValue };

  // There is always room for a further kKeyUnit.
  char* Extend(size_t bytes) {
    if (size_ + bytes + kKeyUnit > capacity_) [[unlikely]] {
      Grow(bytes);
    }
    return buffer_.get() + std::exchange(size_, size_ + bytes);
  }

  // Returns room for `extra` bytes.
  char* PutHeader(Tag tag, size_t size, size_t extra) {
    if (size >= kLongSize) [[unlikely]] {
      return PutLongHeader(tag, size, extra);
    }
    char* out = Extend(2 + extra);
    out[0] = static_cast<char>(tag);
    out[1] = static_cast<char>(size);
    return out + 2;
  }

  [[gnu::always_inline]] void PutText(PyObject* text) {
    const int width = PyUnicode_KIND(text);
    const size_t size = PyUnicode_GET_LENGTH(text) * width;
    const auto* characters = static_cast<const char*>(PyUnicode_DATA(text));
    char* out = PutHeader(static_cast<Tag>(width), size, size);
    if (size - 1 >= kKeyUnit || PyUnicode_IS_COMPACT(text) == 0) {
      std::memcpy(out, characters, size);
      return;
    }
    // It takes the bytes that end with the text, and shifts out those of the object's header.
    static_assert(std::endian::native == std::endian::little);
    unsigned __int128 bytes = 0;
    std::memcpy(&bytes, characters + size - kKeyUnit, kKeyUnit);
    bytes >>= 8 * (kKeyUnit - size);
    std::memcpy(out, &bytes, kKeyUnit);
  }

  // Returns the size of what has been written since `offset`.
  uint32_t Pad(size_t offset) {
    std::memset(buffer_.get() + size_, 0, kKeyUnit);
    const size_t size = (size_ - offset + kKeyUnit - 1) / kKeyUnit * kKeyUnit;
    size_ = offset + size;
    return size;
  }

  Form AppendOtherKey(PyObject* key, Key& written);
  bool Put(PyObject* object, Mode mode, int depth);
  bool PutRare(PyObject* object, Mode mode, int depth);
  bool PutMembers(Tag tag, PyObject* const* members, size_t count, Mode mode, int depth);
  bool PutSet(PyObject* set, Mode mode, int depth);
  bool PutMoment(PyObject* object);
  bool PutLocal(PyObject* key, int depth);
  void PutFloat(double number, Mode mode);
  void PutInteger(PyObject* integer);
  void PutSized(Tag tag, std::string_view bytes);
  char* PutLongHeader(Tag tag, size_t size, size_t extra);
  void Grow(size_t more);

  std::unique_ptr<char[]> buffer_;
  size_t size_ = 0;
  size_t capacity_ = 0;
  // Of the key that is being written.
  bool respelled_ = false;
  bool local_ = false;
  bool has_nan_ = false;
};

py::object Unpack(PackedReader& reader);
inline py::object Unpack(const char* bytes) {
  PackedReader reader(bytes);
  return Unpack(reader);
}

}  // namespace treadle::engine
