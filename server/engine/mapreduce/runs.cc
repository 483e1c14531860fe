#include "server/engine/mapreduce/runs.h"

namespace treadle::engine {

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
