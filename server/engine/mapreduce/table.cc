#include "server/engine/mapreduce/table.h"

#include "server/engine/mapreduce/packer.h"

namespace treadle::engine {
namespace {

// The frequent keys tend to come first.
constexpr size_t kMaxAliases = size_t{1} << 18;

}  // namespace

Table::Table(std::shared_ptr<Runs> runs)
    : runs_(std::move(runs)),
      mask_(runs_->partitions() - 1),
      by_bytes_(runs_->partitions()),
      with_bytes_(runs_->plain.data()) {}

size_t Table::Bytes() const {
  size_t bytes = runs_->Bytes();
  for (const KeyIndex& index : by_bytes_) bytes += index.Bytes();
  for (const KeyIndex& index : by_object_) bytes += index.Bytes();
  for (const Run& run : aliases_) bytes += run.Bytes();
  return bytes;
}

void Table::Clear() {
  runs_->Clear();
  is_general_ = false;
  by_bytes_ = std::vector<KeyIndex>(runs_->partitions());
  with_bytes_ = runs_->plain.data();
  by_object_.clear();
  aliases_.clear();
  alias_count_ = 0;
  aliased_.clear();
}

Table::Place Table::FindSlowly(const Key& key, Stamp stamp) {
  if (!is_general_) {
    if (key.object == nullptr) return FindPlain(key, stamp);
    MakeGeneral();
  }
  return key.bytes.empty() ? FindGeneral(key.object, key.hash, stamp) : FindByAlias(key, stamp);
}

Table::Place Table::FindPlain(const Key& key, Stamp stamp) {
  Run& run = runs_->plain[key.hash & mask_];
  bool is_first = false;
  const auto add = [&] {
    is_first = true;
    return run.AddGroup(key.bytes, key.spelling_size, stamp);
  };
  uint32_t& word = by_bytes_[key.hash & mask_].FindOrAdd(
      key.hash, [&](uint32_t it) { return Same(run.At(it).key(), key.bytes); }, add);
  // The map task has gone back to an earlier part of the input.
  if (Group& later = run.At(word); later.first > stamp) {
    is_first = true;
    if (later.spelling_size == 0 && key.spelling_size == 0) {
      later.first = stamp;
    } else {
      word = add();
    }
  }
  return {.run = run, .group = run.At(word), .is_first = is_first};
}

Table::Place Table::FindByAlias(const Key& key, Stamp stamp) {
  Run& aliases = aliases_[key.hash & mask_];
  KeyIndex& index = by_bytes_[key.hash & mask_];
  const auto matches = [&](uint32_t it) { return Same(aliases.At(it).key(), key.bytes); };
  const uint32_t word = index.Find(key.hash, matches);
  if (word != KeyIndex::kNoEntry) {
    Run& run = runs_->general[aliases.At(word).detail];
    Group& group = run.At(aliases.At(word).number_bits);
    if (group.first <= stamp) return {.run = run, .group = group, .is_first = false};
  }
  py::object object = key.object != nullptr
                          ? Borrow(key.object)
                          : Unpack(key.spelling_size == 0 ? key.bytes.begin() : key.bytes.end());
  const Place place = FindGeneral(object, GeneralKey::Hash(object), stamp);
  if (word == KeyIndex::kNoEntry && alias_count_ < kMaxAliases) {
    ++alias_count_;
    Group& alias = aliases.At(
        index.FindOrAdd(key.hash, matches, [&] { return aliases.AddGroup(key.bytes, 0, 0); }));
    alias.number_bits = place.run.WordOf(place.group);
    alias.detail = &place.run - runs_->general.data();
    if (key.object != nullptr) aliased_.push_back(std::move(object));
  }
  return place;
}

Table::Place Table::FindGeneral(py::handle key, uint64_t hash, Stamp stamp) {
  const auto matching = [](Run& run, uint64_t wanted_hash, py::handle wanted) {
    return [&run, wanted_hash, wanted](uint32_t word) {
      return run.GeneralKeyOf(run.At(word)).Matches(wanted_hash, wanted);
    };
  };
  Run* run = &runs_->general[hash & mask_];
  uint32_t word = by_object_[hash & mask_].Find(hash, matching(*run, hash, key));
  bool is_first = false;
  if (word == KeyIndex::kNoEntry) {  // It is new, or has a NaN.
    const GeneralKey general = GeneralKey::Of(Borrow(key));
    run = &runs_->general[general.hash & mask_];
    word = by_object_[general.hash & mask_].FindOrAdd(
        general.hash, matching(*run, general.hash, general.lookup), [&] {
          is_first = true;
          return run->AddGroup(general, stamp);
        });
  }
  Group& group = run->At(word);
  if (group.first > stamp) {
    is_first = true;
    group.first = stamp;
    run->GeneralKeyOf(group).first = Borrow(key);
  }
  return {.run = *run, .group = group, .is_first = is_first};
}

void Table::MakeGeneral() {
  const size_t partitions = runs_->partitions();
  is_general_ = true;
  by_bytes_ = std::vector<KeyIndex>(partitions);
  by_object_.resize(partitions);
  aliases_.resize(partitions);
  with_bytes_ = aliases_.data();
  for (Run& plain : runs_->plain) {
    Run taken = std::exchange(plain, {});
    runs_->AddAsGeneral(taken);
  }
  for (size_t partition = 0; partition < partitions; ++partition) {
    Run& run = runs_->general[partition];
    run.ForEachGroup([&](const Group& group) {
      const GeneralKey& key = run.GeneralKeyOf(group);
      const auto matches = [&](uint32_t it) {
        return run.GeneralKeyOf(run.At(it)).Matches(key.hash, key.lookup);
      };
      // Of two groups for one key, the newer is the one in use.
      by_object_[partition].FindOrAdd(key.hash, matches, [] { return 0U; }) = run.WordOf(group);
    });
  }
}

}  // namespace treadle::engine
