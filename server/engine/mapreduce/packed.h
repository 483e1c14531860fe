// Plain keys and values as bytes: str, bytes, int, float, bool, None, date, timedelta, datetime
// that is naive or in UTC, and tuples of these; for values, lists and sets too.
//
// Each is a tag and then its contents. Keys that a dict would treat as one have the same canonical
// bytes, which use neither kTrue nor kFalse, nor kFloat for a whole number or for a NaN. The bytes
// are the same in every process, so they may be hashed for partitioning, spilled, or sent away.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace treadle::engine {

enum class Tag : char {
  // A size in bytes, then the characters as CPython stores them: at the least width that holds all.
  kText1 = 1,
  kText2 = 2,
  kText4 = 4,
  kBytes = 'b',       // A size, then the bytes.
  kInteger = 'i',     // Eight bytes.
  kBigInteger = 'I',  // A size, then the number as hex() writes it.
  kFloat = 'f',       // Eight bytes.
  kNan = 'n',
  kNone = '0',
  kTrue = 'T',
  kFalse = 'F',
  // A size, then the fields as CPython stores them.
  kDate = 'd',
  kDateTime = 'D',
  kUtcDateTime = 'Z',
  kTimeDelta = 'e',
  // A size, then that many members.
  kTuple = 't',
  kList = 'l',
  kSet = 's',
  kAddress = '@',  // Eight bytes. Only in a local form; see Packer::Form.
};

inline bool IsText(Tag tag) { return tag <= Tag::kText4; }
inline bool HasMembers(Tag tag) {
  return tag == Tag::kTuple || tag == Tag::kList || tag == Tag::kSet;
}

// A size is one byte; or this byte, and then four more.
inline constexpr uint8_t kLongSize = 255;
// A key is filled up with zeros to a multiple of this, so that a short one is compared and hashed
// without a loop.
inline constexpr size_t kKeyUnit = 16;

// Reads bytes that Packer wrote.
class PackedReader {
 public:
  explicit PackedReader(const char* bytes) : next_(bytes) {}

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

  // Passes over one key or value, and returns its bytes.
  std::string_view Skip() {
    const char* const start = next_;
    for (uint64_t left = 1; left > 0; --left) {
      const Tag tag = ReadTag();
      if (tag == Tag::kInteger || tag == Tag::kFloat || tag == Tag::kAddress) {
        next_ += sizeof(uint64_t);
      } else if (HasMembers(tag)) {
        left += ReadSize();
      } else if (tag != Tag::kNan && tag != Tag::kNone && tag != Tag::kTrue && tag != Tag::kFalse) {
        ReadSized();
      }
    }
    return {start, next_};
  }

 private:
  const char* next_;
};

}  // namespace treadle::engine
