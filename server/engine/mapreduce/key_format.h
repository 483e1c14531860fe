// Plain keys as bytes: str, bytes, int, float, bool, None, and tuples of these.
//
// A key is a tag and then its contents. Keys that a dict would treat as one have the same canonical
// bytes, which use neither kTrue nor kFalse, nor kFloat for a whole number or for a NaN. The bytes
// are the same in every process, so they may be hashed for partitioning, spilled, or sent away.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace treadle::engine {

enum class Tag : char {
  kString = 's',      // A size, then UTF-8 in which surrogates are allowed.
  kBytes = 'b',       // A size, then the bytes.
  kInteger = 'i',     // Eight bytes.
  kBigInteger = 'I',  // A size, then the number as hex() writes it.
  kFloat = 'f',       // Eight bytes.
  kNan = 'n',
  kNone = '0',
  kTrue = 'T',
  kFalse = 'F',
  kTuple = 't',  // A size, then that many keys.
};

// A size is one byte; or this byte, and then four more.
inline constexpr uint8_t kLongSize = 255;

// Reads bytes that KeyWriter wrote.
class KeyReader {
 public:
  explicit KeyReader(const char* bytes) : next_(bytes) {}

  Tag PeekTag() const { return static_cast<Tag>(*next_); }
  Tag ReadTag() { return static_cast<Tag>(*next_++); }

  template <typename Number>
  Number Read() {
    Number number;
    std::memcpy(&number, next_, sizeof(number));
    next_ += sizeof(number);
    return number;
  }

  uint32_t ReadSize() {
    const auto size = Read<uint8_t>();
    return size == kLongSize ? Read<uint32_t>() : size;
  }

  std::string_view ReadSized() {
    const uint32_t size = ReadSize();
    next_ += size;
    return {next_ - size, size};
  }

 private:
  const char* next_;
};

}  // namespace treadle::engine
