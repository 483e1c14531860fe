#include "server/engine/mapreduce/rehash.h"

#include "server/engine/mapreduce/weight.h"

namespace treadle::engine {

void Rehasher::Add(Run run) {
  held_.AddAsGeneral(run);
  Write(/*only_if_full=*/true);
}

std::vector<std::shared_ptr<RunFile>> Rehasher::Finish() {
  Write(/*only_if_full=*/false);
  return std::move(files_);
}

void Rehasher::Write(bool only_if_full) {
  const size_t objects = CountObjects(held_).all;
  if (objects == 0) return;
  const double weight = SampleWeight(held_, random_);
  const double bytes = static_cast<double>(objects) * weight + static_cast<double>(held_.Bytes());
  if (only_if_full && bytes < static_cast<double>(bytes_)) return;
  if (auto file = RunFile::Write(job_, held_, weight)) files_.push_back(std::move(file));
  held_.Clear();
}

}  // namespace treadle::engine
