// One map task's combine table: its runs, and the indexes that find keys in them.
//
// Its keys are all plain, until one comes that is not. That may equal a plain one, as Fraction(1)
// equals 1, so from then on they are all general. Their packed forms are then aliases, by which a
// key that repeats is found without Python.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "server/engine/mapreduce/key_index.h"
#include "server/engine/mapreduce/runs.h"

namespace treadle::engine {

// Its methods throw what the keys' methods raise.
class Table {
 public:
  struct Place {
    Run& run;
    Group& group;   // Good until the next Find.
    bool is_first;  // No pair in the table with this key is earlier in the input.
  };
  // A key to find. It has bytes, an object, or both.
  struct Key {
    std::string_view bytes;
    uint32_t spelling_size = 0;  // So many follow `bytes`.
    uint32_t guess = KeyIndex::kNoEntry;
    uint64_t hash = 0;  // Of the bytes; or without those, GeneralKey::Hash() of the object.
    PyObject* object = nullptr;
  };

  explicit Table(std::shared_ptr<Runs> runs);

  Runs& runs() { return *runs_; }
  // Without what its Python objects take.
  size_t Bytes() const;
  void Clear();

  // Finding a key by its bytes takes three steps, each of which brings into the cache what the next
  // one reads. Take a batch of keys through each step in turn, and none has to wait for memory.
  void Prefetch(uint64_t hash) const { by_bytes_[hash & mask_].Prefetch(hash); }
  uint32_t Guess(uint64_t hash) const {
    const uint32_t word = by_bytes_[hash & mask_].Guess(hash);
    if (word != KeyIndex::kNoEntry) {
      const auto* group = reinterpret_cast<const char*>(&with_bytes_[hash & mask_].At(word));
      __builtin_prefetch(group);
      __builtin_prefetch(group + sizeof(Group) + kKeyUnit - 1);
    }
    return word;
  }
  Part Guessed(uint64_t hash, uint32_t guess) const {
    return {.run = &with_bytes_[hash & mask_], .group = &with_bytes_[hash & mask_].At(guess)};
  }
  [[gnu::always_inline]] Place Find(const Key& key, Stamp stamp) {
    if (key.guess != KeyIndex::kNoEntry && key.object == nullptr && !is_general_) [[likely]] {
      Run& run = with_bytes_[key.hash & mask_];
      Group& group = run.At(key.guess);
      if (Same(group.key(), key.bytes) && group.first <= stamp) return {run, group, false};
    }
    return FindSlowly(key, stamp);
  }

 private:
  static bool Same(std::string_view a, std::string_view b) {
    if (a.size() != b.size()) return false;
    for (size_t at = 0; at < a.size(); at += kKeyUnit) {
      if (std::memcmp(&a[at], &b[at], kKeyUnit) != 0) return false;
    }
    return true;
  }

  Place FindSlowly(const Key& key, Stamp stamp);
  Place FindPlain(const Key& key, Stamp stamp);
  Place FindByAlias(const Key& key, Stamp stamp);
  // `hash` is GeneralKey::Hash() of the key.
  Place FindGeneral(py::handle key, uint64_t hash, Stamp stamp);
  void MakeGeneral();

  const std::shared_ptr<Runs> runs_;
  const size_t mask_;
  bool is_general_ = false;
  std::vector<KeyIndex> by_bytes_;
  Run* with_bytes_ = nullptr;  // What that finds: the plain runs, or the aliases.

  std::vector<KeyIndex> by_object_;
  // Each is a Group whose `number_bits` and `detail` are the word and the partition of the real
  // one.
  std::vector<Run> aliases_;
  size_t alias_count_ = 0;
  std::vector<py::object> aliased_;  // An alias may hold an address in one of these.
};

}  // namespace treadle::engine
