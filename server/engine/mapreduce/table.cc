#include "server/engine/mapreduce/table.h"

#include <cstring>
#include <limits>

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
