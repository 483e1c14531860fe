#include "server/engine/mapreduce/shuffle.h"

#include <algorithm>
#include <bit>
#include <map>

#include "absl/strings/str_split.h"

namespace treadle::engine {
namespace {

// Call it detached.
std::vector<Parts> GroupPlain(Slice& slice, const Bucket& bucket, int partition_bits) {
  const bool whole = bucket.bits == partition_bits;
  constexpr size_t kLeastWords = (sizeof(Group) + kKeyUnit) / sizeof(uint64_t);
  size_t largest = 0;
  size_t parts = 0;
  for (const Run& run : *slice.held) {
    const size_t groups = (run.groups.size() / kLeastWords) >> (bucket.bits - partition_bits);
    largest = std::max(largest, groups);
    parts += groups;
  }
  for (const Run& run : slice.loaded) parts += run.groups.size() / kLeastWords;
  Grouping grouping;
  grouping.Reserve(std::min(parts, 2 * largest), parts);
  const auto add = [&](Run& run) {
    run.ForEachGroup([&](Group& group) {
      const std::string_view key = group.key();
      const uint64_t hash = HashKey(key);
      if (!whole && !bucket.Has(hash)) return;
      grouping.Add(hash, {.run = &run, .group = &group},
                   [key](const Part& it) { return it.group->key() == key; });
    });
  };
  std::ranges::for_each(*slice.held, add);
  std::ranges::for_each(slice.loaded, add);
  return grouping.Finish(slice.parts);
}

auto IsSameAs(const GeneralKey& key) {
  return [&key](const Part& it) {
    return it.run->GeneralKeyOf(*it.group).Matches(key.hash, key.lookup);
  };
}

void GroupGeneralRun(Run& run, Grouping& grouping) {
  run.ForEachGroup([&](Group& group) {
    const GeneralKey& key = run.GeneralKeyOf(group);
    grouping.Add(key.hash, {.run = &run, .group = &group}, IsSameAs(key));
  });
}

}  // namespace

py::object FirstKey(Parts parts) { return parts.front().run->KeyOf(*parts.front().group); }

void SortParts(Parts parts) {
  if (parts.size() > 1)
    std::ranges::sort(parts, {}, [](const Part& it) { return it.group->first; });
}

std::shared_ptr<Runs> Shuffle::AddTask() {
  const std::scoped_lock lock(mutex_);
  return task_runs_.emplace_back(std::make_shared<Runs>(bits_));
}

void Shuffle::AddFile(std::shared_ptr<RunFile> file) {
  const std::scoped_lock lock(mutex_);
  files_.push_back(std::move(file));
}

std::string Shuffle::PublishFiles() {
  const std::scoped_lock lock(mutex_);
  std::string names;
  for (const std::shared_ptr<RunFile>& file : files_) {
    if (const auto path = file->Publish()) names.append(path->native()).push_back('\0');
  }
  return names;
}

void Shuffle::AddPublishedFiles(std::string_view names) {
  for (const std::string_view name : absl::StrSplit(names, '\0', absl::SkipEmpty())) {
    AddFile(RunFile::Open(name));
  }
}

bool Shuffle::HasGeneralKeys() const {
  return SpilledWeight(Side::kGeneral) != 0 ||
         std::ranges::any_of(task_runs_, [](const std::shared_ptr<Runs>& runs) {
           return std::ranges::any_of(runs->general,
                                      [](const Run& run) { return !run.keys.empty(); });
         });
}

uint64_t Shuffle::SpilledWeight(Side side) const {
  uint64_t weight = 0;
  for (const std::shared_ptr<RunFile>& file : files_) weight += file->Weight(side);
  return weight;
}

void Shuffle::LoadGeneral(size_t file) {
  const std::shared_ptr<Runs> runs = AddTask();
  for (size_t number = 0; number >> kLeastPartitionBits == 0; ++number) {
    for (Run& run : files_[file]->Load({Side::kGeneral, number})) runs->AddAsGeneral(run);
  }
}

void Shuffle::GroupGeneral(size_t partition) {
  mixed_ = true;
  for (const auto& runs : task_runs_)
    GroupGeneralRun(runs->general.at(partition), general_.at(partition));
}

void Shuffle::ForEachRunOf(const Job& job, size_t number, absl::FunctionRef<void(Run)> take) {
  const bool is_file = number < files();
  const size_t count = is_file ? size_t{1} << kLeastPartitionBits : partitions();
  for (const Side side : {Side::kPlain, Side::kGeneral}) {
    for (size_t partition = 0; partition < count && !job.context().Done(); ++partition) {
      if (is_file) {
        for (Run& run : files_[number]->Load({side, partition})) take(std::move(run));
      } else {
        take(std::move(task_runs_[number - files()]->Of(side).at(partition)));
      }
    }
  }
}

void Shuffle::Rehash(const Job& job, size_t number, uint64_t bytes) {
  const std::shared_ptr<RunFile> file = number < files() ? files_[number] : nullptr;
  std::vector<std::shared_ptr<RunFile>> made{file};
  if (file == nullptr || !file->is_own() || file->Weight(Side::kPlain) != 0) {
    made.clear();
    Runs held(bits_);
    std::minstd_rand random(job.id());
    const auto write_past = [&](uint64_t limit) {
      const double weight = held.SampleWeight(random);
      if (held.CountObjects().all == 0 || held.BytesWithObjects(weight) < limit) return;
      if (auto written = RunFile::Write(job, held, weight)) made.push_back(std::move(written));
      held.Clear();
    };
    ForEachRunOf(job, number, [&](Run run) {
      held.AddAsGeneral(run);
      write_past(bytes);
    });
    write_past(0);
  }
  const std::scoped_lock lock(mutex_);
  rehashed_.insert(rehashed_.end(), made.begin(), made.end());
}

void Shuffle::PlanBuckets(Side side, uint64_t bytes) {
  constexpr int kMaxBits = 20;
  to_load_ = rehashed_.empty() ? files_ : rehashed_;
  if (side == Side::kGeneral && mixed_) to_load_ = {};
  uint64_t weight = 0;
  for (const auto& file : to_load_) weight += file->Weight(side);
  const int bits = std::clamp<int>(std::bit_width(weight / bytes), bits_, kMaxBits);
  // A hot key should start first, since nothing can share its work.
  std::multimap<uint64_t, size_t, std::greater<>> by_values;
  for (size_t partition = 0; partition < partitions(); ++partition) {
    uint64_t values = 0;
    for (const auto& runs : task_runs_) values += runs->Of(side).at(partition).values.size();
    for (const auto& file : to_load_) values += file->ValuesIn({side, partition, bits_});
    by_values.emplace(values, partition);
  }
  buckets_.clear();
  next_bucket_ = 0;
  for (const auto& [values, partition] : by_values) {
    const auto held = std::make_shared<std::vector<Run>>();
    if (side == Side::kPlain) {
      for (const auto& runs : task_runs_) held->push_back(std::move(runs->plain.at(partition)));
    }
    for (uint64_t number = partition; number >> bits == 0; number += partitions()) {
      buckets_.push_back({.bucket = {side, number, bits}, .held = held});
    }
  }
}

std::shared_ptr<Slice> Shuffle::NextSlice() {
  const size_t next = next_bucket_++;
  return next < buckets_.size() ? SliceOf(next) : nullptr;
}

std::shared_ptr<Slice> Shuffle::SliceOf(size_t bucket_number) {
  const Bucket bucket = buckets_.at(bucket_number).bucket;
  auto slice = std::make_shared<Slice>();
  slice->held = std::move(buckets_[bucket_number].held);
  for (const std::shared_ptr<RunFile>& file : to_load_) {
    std::ranges::move(file->Load(bucket), std::back_inserter(slice->loaded));
  }
  if (bucket.side == Side::kGeneral) {
    Grouping grouping = mixed_ ? std::move(general_.at(bucket.number)) : Grouping();
    for (Run& run : slice->loaded) GroupGeneralRun(run, grouping);
    slice->keys = grouping.Finish(slice->parts);
    return slice;
  }
  if (const py::gil_scoped_release detached; true) slice->keys = GroupPlain(*slice, bucket, bits_);
  if (mixed_) std::erase_if(slice->keys, [this](Parts it) { return JoinGeneral(it); });
  return slice;
}

bool Shuffle::JoinGeneral(Parts plain) {
  const GeneralKey key = GeneralKey::Of(FirstKey(plain));
  Grouping& general = general_.at(key.hash % partitions());
  const uint32_t place = general.Find(key.hash, IsSameAs(key));
  if (place == KeyIndex::kNoEntry) return false;
  const std::scoped_lock lock(mutex_);
  for (const auto& [run, group] : plain) {
    Run& copy = joined_.emplace_back();  // It outlasts the slice.
    copy.Copy(*run, *group);
    general.AddTo(place, {.run = &copy, .group = &copy.At(0)});
  }
  return true;
}

}  // namespace treadle::engine
