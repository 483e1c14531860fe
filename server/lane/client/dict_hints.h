// An insertion into a large dict waits for memory twice: for the index, and, if that place is
// taken, for the entry there. These ask for both ahead of time. They are the only use of CPython's
// internals in the client, and they change nothing.
#pragma once

#include <Python.h>

#include <cstdint>

namespace treadle::lane {

static_assert(PY_MINOR_VERSION <= 14, "compare DictHints::Keys with internal/pycore_dict.h");

// Good until the dict changes.
class DictHints {
 public:
  explicit DictHints(PyObject* dict)
      : keys_(*reinterpret_cast<const Keys*>(reinterpret_cast<PyDictObject*>(dict)->ma_keys)) {}

  void PrefetchIndex(uint64_t hash) const {
    if (IsLarge()) __builtin_prefetch(&indices()[hash & mask()]);
  }

  // Some time after PrefetchIndex().
  void PrefetchCollision(uint64_t hash) const {
    if (!IsLarge()) return;
    const uint64_t place = hash & mask();
    if (indices()[place] < 0) return;
    const auto* entries = reinterpret_cast<const uint64_t*>(indices() + mask() + 1);
    __builtin_prefetch(&entries[indices()[place] * (keys_.kind == 0 ? size_t{3} : size_t{2})]);
    __builtin_prefetch(&indices()[((place * 5) + (hash >> 5) + 1) & mask()]);
  }

 private:
  struct Keys {
    Py_ssize_t references;
    uint8_t log2_size;
    uint8_t log2_index_bytes;
    uint8_t kind;  // Unless it is 0, the keys are all strings and their entries have no hash.
    uint32_t version;
    Py_ssize_t usable;
    Py_ssize_t entries;
  };

  // Its indices have 32 bits from 65,536 places on.
  // Python 3.10 has another layout, and goes without hints.
  bool IsLarge() const {
    return PY_MINOR_VERSION > 10 && keys_.log2_index_bytes == keys_.log2_size + 2;
  }
  uint64_t mask() const { return (uint64_t{1} << keys_.log2_size) - 1; }
  const int32_t* indices() const { return reinterpret_cast<const int32_t*>(&keys_ + 1); }

  const Keys& keys_;
};

}  // namespace treadle::lane
