#include "server/engine/mapreduce/table.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "server/engine/mapreduce/fold.h"

namespace treadle::engine {

uint32_t Table::AddGroup(Run& run, std::string_view key, uint32_t spelling_size, Stamp stamp) {
  const Group group{.first = stamp,
                    .key_size = static_cast<uint32_t>(key.size()),
                    .spelling_size = spelling_size};
  const size_t word = run.groups.size();
  if (word > std::numeric_limits<uint32_t>::max()) throw std::bad_alloc();
  run.groups.resize(word + group.Words());
  Group* placed = new (&run.groups[word]) Group(group);
  std::memcpy(static_cast<void*>(placed + 1), key.data(), key.size() + spelling_size);
  return word;
}

void Table::Settle() {
  short_sums_.Drain([this](uint32_t partition, uint32_t word, int64_t sum) {
    Run& run = runs_->plain.at(partition);
    Fold::AddToSum(run, run.At(word), sum);
  });
}

size_t Table::Bytes() const {
  size_t bytes = short_sums_.Bytes();
  for (size_t i = 0; i < kPartitions; ++i) {
    bytes += plain_.at(i).Bytes() + runs_->plain.at(i).Bytes() + runs_->general.at(i).Bytes();
  }
  return bytes;
}

bool Table::HasValues() const {
  const auto has_values = [](const Run& run) { return !run.values.empty(); };
  return std::ranges::any_of(runs_->plain, has_values) ||
         std::ranges::any_of(runs_->general, has_values);
}

void Table::Clear() {
  runs_->plain = {};
  runs_->general = {};
  plain_ = {};
  short_sums_ = {};
  general_ = py::dict();
}

Table::Place Table::FindGeneral(uint64_t hash, const Run::GeneralKey& key, Stamp stamp) {
  Run& run = runs_->general[PartitionOf(hash)];
  const py::int_ next(run.groups.size());
  PyObject* found = nullptr;
  const int present = PyDict_SetDefaultRef(general_.ptr(), key.lookup.ptr(), next.ptr(), &found);
  const auto word = Own(found).cast<size_t>();
  if (present == 0) {
    const size_t index = run.keys.size();
    run.keys.push_back(key);
    AddGroup(run, {reinterpret_cast<const char*>(&index), sizeof(index)}, 0, stamp);
  }
  return {.run = run, .group = run.At(word)};
}

}  // namespace treadle::engine
