#include "server/engine/mapreduce/spiller.h"

#include <malloc.h>

namespace treadle::engine {
namespace {

using concurrent::Clock;

// A small table is not weighed more often, however short the chunks are.
constexpr auto kLeastInterval = std::chrono::milliseconds(4);
// An item that has run for this long gets checks of its own.
constexpr auto kLongItem = std::chrono::milliseconds(40);
// A table is saved by the clock only after a second for each so many bytes, which keeps the cost of
// that to about a twentieth.
constexpr double kBytesSavedPerSecond = 20e6;
// The same when another job waits for the process, which is worth a greater cost.
constexpr double kBytesHandedOverPerSecond = 100e6;
constexpr auto kLeastTurn = std::chrono::milliseconds(50);

}  // namespace

Spiller::Spiller(Job& job, Shuffle& shuffle, Table& table, std::string files_version)
    : job_(job),
      config_(job.engine().config),
      shuffle_(shuffle),
      table_(table),
      files_version_(std::move(files_version)),
      random_(job.id()),
      memory_(config_.memory_limit()) {
  memory_.Reset();
}

void Spiller::BeginChunk(uint64_t first) {
  internal::Run::Range& items = *next_.add_items();
  items.set_first(first);
  items.set_end(first);
}

bool Spiller::BetweenItems(uint64_t next, bool chunk_ends, Stamp stamp) {
  // A mapper that watches its Context may have left an item unfinished.
  if (job_.context().Done()) return false;
  next_.mutable_items()->rbegin()->set_end(next);
  const Runs& runs = table_.runs();
  const bool may_be_heavy = runs.collects && runs.CountObjects().unpacked != 0;
  if (Clock::now() < checked_ + kLeastInterval && unreported_.empty() && !may_be_heavy &&
      std::max(bytes_, table_.Bytes()) < config_.table_bytes() / (4 * config_.workers())) {
    return false;
  }
  bool spilled = false;
  if (IsOverBudget(config_.table_bytes()) || !unreported_.empty()) {
    spilled = Spill();
  } else if (IsDue(chunk_ends)) {
    try {
      spilled = Spill();
    } catch (const py::error_already_set& error) {
      can_save_ = false;
      job_.log().Write("treadle: some of this job's work can have no checkpoint: " +
                       py::repr(ValueOf(error)).cast<std::string>() + "\n");
    }
  }
  if (!spilled) return false;
  Checkpoint(stamp);
  BeginChunk(next);
  return true;
}

bool Spiller::WithinItem() {
  return Clock::now() > checked_ + kLongItem && IsOverBudget(config_.table_bytes()) && Spill();
}

bool Spiller::HandOver(uint64_t next, Stamp stamp) {
  const double seconds = static_cast<double>(bytes_) / kBytesHandedOverPerSecond;
  if (Clock::now() < saved_ + kLeastTurn + concurrent::Seconds(seconds) || !Spill()) return false;
  Checkpoint(stamp);
  BeginChunk(next);
  return true;
}

void Spiller::Close(Stamp stamp) {
  // The merge needs the other half.
  if (IsOverBudget(config_.table_bytes() / 2)) {
    if (Spill()) Checkpoint(stamp);
  } else if (job_.claims() != nullptr) {
    Spill();
  }
}

uint64_t Spiller::Measure() {
  Runs& runs = table_.runs();
  const Runs::ObjectCount count = runs.CountObjects();
  const size_t objects = count.all;
  const auto unpacked = static_cast<int64_t>(count.unpacked);
  shuffle_.gc_threshold().Add(unpacked - std::exchange(unpacked_, unpacked));
  if (objects != 0) {
    const double sample = runs.SampleWeight(random_);
    weight_ = weight_ == 0 ? sample : (0.75 * weight_) + (0.25 * sample);
  }
  const double weight = std::max(weight_, least_weight_);
  bytes_ = table_.Bytes() + static_cast<uint64_t>(static_cast<double>(objects) * weight);
  return runs.share.Set(bytes_);
}

bool Spiller::IsOverBudget(uint64_t budget) {
  checked_ = Clock::now();
  // Past the budget, some map task has at least this much, unless there are many jobs.
  return (Measure() > budget && bytes_ > budget / (4 * config_.workers())) || IsUnderestimated();
}

// Samples miss a few very large values, and what objects hold out of Python's sight.
bool Spiller::IsUnderestimated() {
  const size_t objects = table_.runs().CountObjects().all;
  if (objects == 0 || !memory_.IsTight()) return false;
  least_weight_ = 2.0 * static_cast<double>(config_.table_bytes()) /
                  static_cast<double>(objects * config_.workers());
  return true;
}

bool Spiller::IsDue(bool chunk_ends) {
  const double seconds =
      std::max(config_.checkpoint_seconds(), static_cast<double>(bytes_) / kBytesSavedPerSecond);
  // A cut inside a chunk would make the rounding of a custom fold depend on the clock.
  return config_.checkpoint_seconds() > 0 && can_save_ &&
         checked_ >= saved_ + concurrent::Seconds(seconds) &&
         (chunk_ends || table_.runs().collects || !table_.runs().HasValues());
}

bool Spiller::Spill() {
  const SpanWriter::ScopedPhase encoding(v1::PHASE_ENCODE);
  shuffle_.gc_threshold().Restore();
  const std::shared_ptr<RunFile> file =
      RunFile::Write(job_, table_.runs(), std::max(weight_, least_weight_));
  if (file == nullptr) return false;
  shuffle_.AddFile(file);
  unreported_.push_back(file);
  table_.Clear();
  least_weight_ *= 0.9;  // The growth may not have been the table's.
  if (config_.memory_limit() != 0) {
    const py::gil_scoped_release detached;
    malloc_trim(0);
    memory_.Reset();
  }
  checked_ = Clock::now();
  return true;
}

void Spiller::Checkpoint(Stamp stamp) {
  internal::Report report;
  internal::Checkpoint& checkpoint = *report.mutable_checkpoint() = std::exchange(next_, {});
  google::protobuf::erase_if(*checkpoint.mutable_items(),
                             [](const auto& it) { return it.first() == it.end(); });
  checkpoint.set_format(kCheckpointFormat);
  checkpoint.set_files_version(files_version_);
  checkpoint.set_stamp(stamp);
  for (const auto& file : std::exchange(unreported_, {})) checkpoint.add_blob_ids(file->Keep(job_));
  job_.Send(std::move(report));
  saved_ = Clock::now();
}

}  // namespace treadle::engine
