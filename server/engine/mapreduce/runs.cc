#include "server/engine/mapreduce/runs.h"

#include "server/engine/map/value_size.h"

namespace treadle::engine {

namespace {

double WeighObject(const Runs& runs, size_t index) {
  for (const auto* side : {&runs.plain, &runs.general}) {
    for (const Run& run : *side) {
      if (index < run.values.size()) {
        const py::object& object = run.values[index].object;
        return object ? Weigh(object) : 0;
      }
      index -= run.values.size();
      // Its lookup and its alias may refer to a key too.
      if (index < run.keys.size()) return Weigh(run.keys[index].first, 2);
      index -= run.keys.size();
    }
  }
  return 0;
}

}  // namespace

void Runs::AddAsGeneral(Run& run) {
  run.ForEachGroup([&](const Group& group) {
    const GeneralKey key =
        run.keys.empty() ? GeneralKey::Of(run.KeyOf(group)) : run.GeneralKeyOf(group);
    general[PartitionOf(key.hash)].Copy(run, group, &key);
  });
}

size_t Runs::Bytes() const {
  size_t bytes = 0;
  for (size_t i = 0; i < partitions(); ++i) bytes += plain[i].Bytes() + general[i].Bytes();
  return bytes;
}

Runs::ObjectCount Runs::CountObjects() const {
  ObjectCount count;
  for (const auto* side : {&plain, &general}) {
    for (const Run& run : *side) {
      count.all += run.values.size() + run.keys.size();
      count.unpacked += run.values.size() + run.keys.size() - run.packed_count;
    }
  }
  return count;
}

double Runs::SampleWeight(std::minstd_rand& random) const {
  constexpr int kSamples = 8;
  const size_t objects = CountObjects().all;
  if (objects == 0) return 0;
  std::uniform_int_distribution<size_t> any(0, objects - 1);
  double sum = 0;
  for (int i = 0; i < kSamples; ++i) sum += WeighObject(*this, any(random));
  return sum / kSamples;
}

uint64_t Runs::BytesWithObjects(double weight) const {
  return Bytes() + static_cast<uint64_t>(static_cast<double>(CountObjects().all) * weight);
}

bool Runs::HasValues() const {
  const auto has_values = [](const Run& run) { return !run.values.empty(); };
  return std::ranges::any_of(plain, has_values) || std::ranges::any_of(general, has_values);
}

void Runs::Clear() {
  for (const Side side : {Side::kPlain, Side::kGeneral}) {
    for (Run& run : Of(side)) {
      const bool had_objects = !std::exchange(run, {}).values.empty();
      if (had_objects) PassSafepoint();
    }
  }
  share.Set(0);
}

}  // namespace treadle::engine
