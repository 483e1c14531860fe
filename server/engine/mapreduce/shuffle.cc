#include "server/engine/mapreduce/shuffle.h"

#include <algorithm>

#include "server/engine/mapreduce/keys.h"

namespace treadle::engine {
namespace {

template <typename Visit>
void ForEachGroup(Run& run, const Visit& visit) {
  for (size_t word = 0; word < run.groups.size(); word += run.At(word).Words()) {
    visit(Part{.run = &run, .group = &run.At(word)});
  }
}

const Run::GeneralKey& GeneralKeyOf(const Part& part) {
  return part.run->keys[KeyReader(part.group->key().data()).Read<size_t>()];
}

}  // namespace

py::object FirstKey(const Parts& parts) {
  const Part& first = parts.front();
  if (!first.run->keys.empty()) return GeneralKeyOf(first).first;
  KeyReader reader(first.group->spelling().data());
  return DecodeKey(reader);
}

void SortParts(Parts& parts) {
  if (parts.size() > 1)
    std::ranges::sort(parts, {}, [](const Part& it) { return it.group->first; });
}

std::shared_ptr<Runs> Shuffle::AddLane() {
  const std::scoped_lock lock(mutex_);
  return lanes_.emplace_back(std::make_shared<Runs>());
}

bool Shuffle::HasGeneralKeys() const {
  return std::ranges::any_of(lanes_, [](const std::shared_ptr<Runs>& lane) {
    return std::ranges::any_of(lane->general, [](const Run& run) { return !run.keys.empty(); });
  });
}

void Shuffle::GroupGeneral(size_t partition) {
  mixed_ = true;
  General& general = general_.at(partition);
  for (const std::shared_ptr<Runs>& lane : lanes_) {
    ForEachGroup(lane->general.at(partition), [&](const Part& part) {
      if (!general.index) general.index = py::dict();
      const auto place =
          general.index.attr("setdefault")(GeneralKeyOf(part).lookup, general.keys.size())
              .cast<size_t>();
      if (place == general.keys.size()) general.keys.emplace_back();
      general.keys[place].push_back(part);
    });
  }
}

std::vector<Parts> Shuffle::GroupPlain(size_t partition) {
  std::vector<Parts> keys;
  {
    const py::gil_scoped_release detached;
    size_t most = 0;
    for (const std::shared_ptr<Runs>& lane : lanes_) {
      most = std::max(most, lane->plain.at(partition).groups.size() * 8 / (sizeof(Group) + 8));
    }
    KeyIndex index;
    index.Reserve(2 * most);
    keys.reserve(2 * most);
    for (const std::shared_ptr<Runs>& lane : lanes_) {
      ForEachGroup(lane->plain.at(partition), [&](const Part& part) {
        const std::string_view key = part.group->key();
        const uint32_t place = index.FindOrAdd(
            HashKey(key), [&](uint32_t entry) { return keys[entry].front().group->key() == key; },
            [&] {
              keys.emplace_back();
              return static_cast<uint32_t>(keys.size() - 1);
            });
        keys[place].push_back(part);
      });
    }
  }
  if (mixed_) std::erase_if(keys, [this](const Parts& parts) { return JoinGeneral(parts); });
  return keys;
}

bool Shuffle::JoinGeneral(const Parts& plain) {
  const py::object lookup = LookupKey(FirstKey(plain));
  General& general = general_.at(PartitionOf(py::hash(lookup)));
  const py::object place = general.index ? general.index.attr("get")(lookup) : py::none();
  if (place.is_none()) return false;
  Parts& parts = general.keys[place.cast<size_t>()];
  const std::scoped_lock lock(mutex_);
  parts.insert(parts.end(), plain.begin(), plain.end());
  return true;
}

void Shuffle::ReleasePlain(size_t partition) {
  if (mixed_) return;
  for (const std::shared_ptr<Runs>& lane : lanes_) lane->plain.at(partition) = {};
}

}  // namespace treadle::engine
