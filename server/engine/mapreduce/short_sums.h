// The commonest MapReduce adds small integers under short keys. This keeps those additions apart
// from their groups for a while, in a table where each takes one cache line, no call and no copy.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "server/engine/python.h"

namespace treadle::engine {

inline bool IsSmallInteger(PyObject* it) {
  return PyLong_CheckExact(it) &&
         PyUnstable_Long_IsCompact(reinterpret_cast<PyLongObject*>(it)) != 0;
}
inline int64_t SmallInteger(PyObject* it) {
  return PyUnstable_Long_CompactValue(reinterpret_cast<PyLongObject*>(it));
}

// A small int, or a str of up to 15 ASCII characters. It is never all zeros.
struct ShortKey {
  static std::optional<ShortKey> Of(PyObject* key) {
    if (IsSmallInteger(key)) return ShortKey{kInteger, static_cast<uint64_t>(SmallInteger(key))};
    if (!PyUnicode_CheckExact(key) || !PyUnicode_IS_COMPACT_ASCII(key)) return std::nullopt;
    const auto length = static_cast<size_t>(PyUnicode_GET_LENGTH(key));
    if (length >= sizeof(ShortKey)) return std::nullopt;
    // It takes the bytes that end with the text, and masks those that are the object's header.
    static constexpr std::array<uint64_t, 4> kMasks{0, 0, UINT64_MAX, UINT64_MAX};
    ShortKey text;
    ShortKey mask;
    std::memcpy(&text,
                reinterpret_cast<const char*>(key) + sizeof(PyASCIIObject) + length - sizeof(text),
                sizeof(text));
    std::memcpy(&mask, reinterpret_cast<const char*>(kMasks.data()) + length, sizeof(mask));
    return ShortKey{(text.low & mask.low) | (length + 1), text.high & mask.high};
  }

  // One that is equal to the key.
  py::object ToObject() const {
    if (low == kInteger) return Own(PyLong_FromInt64(static_cast<int64_t>(high)));
    const auto length = static_cast<Py_ssize_t>(low & 0xff) - 1;
    return Own(
        PyUnicode_FromStringAndSize(reinterpret_cast<const char*>(this + 1) - length, length));
  }

  bool operator==(const ShortKey&) const = default;

  static constexpr uint64_t kInteger = 0x80;

  uint64_t low;
  uint64_t high;
};

// Additions that wait a few turns, while their entries come into the cache.
class TermQueue {
 public:
  struct Term {
    ShortKey key;
    int64_t value;
  };

  bool empty() const { return first_ == end_; }
  bool full() const { return end_ - first_ == terms_.size(); }
  void Push(const Term& term) { terms_[end_++ % terms_.size()] = term; }
  // Good until the next Push().
  const Term& Pop() { return terms_[first_++ % terms_.size()]; }

 private:
  std::array<Term, 8> terms_{};
  size_t first_ = 0;
  size_t end_ = 0;
};

// It keeps the keys that come first, which the frequent ones tend to.
class ShortSums {
 public:
  struct alignas(32) Entry {
    ShortKey key{};
    int64_t sum = 0;
    // The key's group.
    uint32_t partition = 0;
    uint32_t word = 0;
  };

  // False once it is full and has mostly missed.
  bool pays() const { return credit_ > 0; }

  void Prefetch(const ShortKey& key) const { __builtin_prefetch(&entries_[Hash(key) & mask_]); }

  bool TryAdd(const ShortKey& key, int64_t value) {
    Entry& entry = Find(key);
    int64_t sum = 0;
    if (entry.key.low == 0 || __builtin_add_overflow(entry.sum, value, &sum)) {
      credit_ -= size_ == kMaxKeys ? 1 : 0;
      return false;
    }
    entry.sum = sum;
    ++credit_;
    return true;
  }

  void Admit(const ShortKey& key, uint32_t partition, uint32_t word) {
    if (size_ == kMaxKeys) return;
    if (2 * size_ == entries_.size()) Grow();
    Entry& entry = Find(key);
    if (entry.key.low != 0) return;
    entry = {.key = key, .partition = partition, .word = word};
    ++size_;
  }

  // Calls `visit(partition, word, sum)` for what has been added since the last time.
  template <typename Visit>
  void Drain(const Visit& visit) {
    for (Entry& entry : entries_) {
      if (entry.sum != 0) visit(entry.partition, entry.word, std::exchange(entry.sum, 0));
    }
  }

  size_t Bytes() const { return entries_.size() * sizeof(Entry); }

 private:
  static constexpr size_t kMaxKeys = size_t{1} << 16;

  static uint64_t Hash(const ShortKey& key) {
    // The fractions of the golden ratio and of the square root of 3.
    const auto product = static_cast<unsigned __int128>(key.low ^ 0x9e3779b97f4a7c15) *
                         (key.high ^ 0xbb67ae8584caa73b);
    return static_cast<uint64_t>(product ^ (product >> 64)) * 0x9e3779b97f4a7c15 >> 40;
  }

  Entry& Find(const ShortKey& key) {
    uint64_t place = Hash(key);
    while (true) {
      Entry& entry = entries_[place++ & mask_];
      if (entry.key == key || entry.key.low == 0) return entry;
    }
  }

  void Grow() {
    const std::vector<Entry> old = std::exchange(entries_, std::vector<Entry>(2 * entries_.size()));
    mask_ = entries_.size() - 1;
    for (const Entry& entry : old) {
      if (entry.key.low != 0) Find(entry.key) = entry;
    }
  }

  std::vector<Entry> entries_ = std::vector<Entry>(2);
  size_t mask_ = 1;
  size_t size_ = 0;
  int64_t credit_ = kMaxKeys;
};

}  // namespace treadle::engine
