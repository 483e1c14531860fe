// Between Python keys and the bytes of key_format.h.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "server/engine/mapreduce/key_format.h"
#include "server/engine/python.h"

namespace treadle::engine {

// A buffer of encoded keys.
class KeyWriter {
 public:
  struct Written {
    size_t offset = 0;
    uint32_t size = 0;
    // If the key is not in canonical form, as True or 1.0 are not, its own follows in this many
    // bytes.
    uint32_t spelling_size = 0;
  };

  // Does nothing, and returns false, if the key is not plain.
  bool Append(PyObject* key, Written& written);
  const char* data() const { return buffer_.data(); }
  size_t size() const { return size_; }
  void Truncate(size_t size) { size_ = size; }

 private:
  bool Encode(PyObject* key, bool canonical, int depth);
  bool EncodeRare(PyObject* key, bool canonical);
  void PutInteger(PyObject* integer);
  template <typename Number>
  void PutNumber(Tag tag, Number number);
  void PutSized(Tag tag, std::string_view bytes);
  char* PutHeader(Tag tag, size_t size, size_t extra);
  char* Extend(size_t bytes);

  std::vector<char> buffer_;
  size_t size_ = 0;
  bool respelled_ = false;
};

py::object DecodeKey(KeyReader& reader);

// What to look a key up by on the general path: the key, with each NaN in it replaced by one and
// the same object, which a dict then finds by identity.
py::object LookupKey(py::handle key);

}  // namespace treadle::engine
