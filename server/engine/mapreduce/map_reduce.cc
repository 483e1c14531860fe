// A MapReduce's stages: source, map and combine by map task, then merge and reduce by partition.
// Members exchange their tables as files, and then claim the buckets to merge.
// Across hosts, a share's merge ends in a Partitioner, and another job merges what it imports.
#include "server/engine/mapreduce/map_reduce.h"

#include <pybind11/stl.h>

#include "server/engine/core/invoke.h"
#include "server/engine/core/memory_watch.h"
#include "server/engine/core/payloads.h"
#include "server/engine/core/shared_stage.h"
#include "server/engine/mapreduce/columns.h"
#include "server/engine/mapreduce/combiner.h"
#include "server/engine/mapreduce/copies.h"
#include "server/engine/mapreduce/importer.h"
#include "server/engine/mapreduce/partitioner.h"
#include "server/engine/mapreduce/shuffle.h"
#include "server/engine/mapreduce/values.h"

namespace treadle::engine {
namespace {

struct Shared {
  // `copy` is a worker's (mapper, combine, reduce).
  Fold FoldOf(const py::tuple& copy) const {
    return {copy[1], copy[2], MergerBytes() / 2, FoldTree::ForItems(items)};
  }

  // Tables that stay in memory may have half the budget; the mergers share the rest.
  uint64_t MergerBytes() const {
    const internal::EngineConfig& config = job.engine().config;
    // With less, there would be a file or a bucket for every few keys.
    constexpr uint64_t kLeast = uint64_t{1} << 20;
    return std::max(config.table_bytes() / (4 * config.workers()), kLeast);
  }

  Job& job;
  Callable functions;
  Shuffle shuffle{job.engine().config.workers()};
  Checkpoints earlier;
  uint64_t items = UINT64_MAX;  // Unless it only merges.
  std::atomic<uint64_t> own_batches = 0;
  std::atomic<uint64_t>& next_batch =
      job.claims() != nullptr ? job.claims()->counters().batches : own_batches;
  bool claims_buckets = false;  // Other members merge too.
};

std::optional<Range> ClaimOne(const Job& job) {
  return job.claims()->Claim([](const RangeSet& left) { return left.Front(1); });
}

// A task that claims slices, and streams out their keys' results.
class Merger {
 public:
  static void Start(const std::shared_ptr<Shared>& shared, bool general,
                    std::shared_ptr<Slice> slice = nullptr, size_t next_key = 0) {
    const std::shared_ptr<Merger> merger(new Merger(shared, general, std::move(slice), next_key));
    shared->job.Spawn([merger](Worker& worker) { return merger->Run(worker); });
  }

 private:
  Merger(std::shared_ptr<Shared> shared, bool general, std::shared_ptr<Slice> slice,
         size_t next_key)
      : shared_(std::move(shared)),
        general_(general),
        slice_(std::move(slice)),
        next_key_(next_key) {
    if (shared_->job.spec().share().partitions() == 0) return;
    partitioner_.emplace(shared_->job, shared_->next_batch, shared_->MergerBytes());
  }

  Turn Run(Worker& worker) {
    const Callable::Use use(shared_->functions, worker);
    const Fold fold = shared_->FoldOf(use.function());
    bool is_to_yield = false;
    while (!shared_->job.context().Done()) {
      if (slice_ != nullptr && next_key_ < slice_->keys.size()) {
        const Parts parts = slice_->keys[next_key_++];
        // Another task takes over the rest, which would otherwise wait for this key.
        const bool hot = fold.reduces() && HasManyValues(parts) && !shared_->claims_buckets;
        if (hot) Start(shared_, general_, slice_, next_key_);
        Emit(parts, fold, worker);
        if (hot) break;
      } else if (!NextSlice()) {
        break;
      }
      if (batch_.full()) SendBatch();
      is_to_yield |= worker.ShouldYield();
      if (!is_to_yield) continue;
      if (!shared_->claims_buckets || !MustSettleToYield(shared_->job)) return Turn::Yield();
      if (next_key_ == slice_->keys.size()) return SendAll(), Turn::Yield();
    }
    SendAll();
    return Turn::Done();
  }

  void SendAll() {
    if (!shared_->job.context().Done()) partitioner_ ? partitioner_->Send() : SendBatch();
    if (shared_->claims_buckets) Settle(shared_->job);
  }

  bool NextSlice() {
    SpanWriter::SetPhase(v1::PHASE_MERGE);
    slice_.reset();
    memory_.CollectIfTight();
    if (!shared_->claims_buckets) {
      slice_ = shared_->shuffle.NextSlice();
    } else if (const std::optional<Range> bucket = ClaimOne(shared_->job)) {
      slice_ = shared_->shuffle.SliceOf(bucket->first);
    }
    next_key_ = 0;
    return slice_ != nullptr;
  }

  void Emit(Parts parts, const Fold& fold, Worker& worker) {
    SortParts(parts);
    if (partitioner_) return partitioner_->Add(parts, general_, fold, worker);
    batch_.keys.AddKey(parts.front());
    if (batch_.values.AddPacked(fold, parts)) return;
    KeyResult value;
    if (!fold.reduces() && Fold::IsNative(parts)) {
      value = fold.Merge(parts);
    } else {
      SpanWriter::SetPhase(v1::PHASE_REDUCE);
      NamingKey(*parts.front().run, *parts.front().group, [&] {
        InvokeOrThrow(worker, [&] {
          value = fold.Merge(parts);
          if (fold.reduces()) value = fold.Reduce(FirstKey(parts), std::move(value));
        });
      });
    }
    batch_.values.Add(std::move(value));
  }

  void SendBatch() {
    const size_t pairs = batch_.keys.size();
    if (pairs == 0) return;
    const SpanWriter::ScopedPhase encoding(v1::PHASE_ENCODE);
    const Job& job = shared_->job;
    v1::Payload payload =
        job.codec() == v1::CODEC_JSON
            ? Store(job, v1::CODEC_JSON,
                    py::bytes(CallRunner("encode_pairs", py::bytes(batch_.Finish()))))
            : Store(job, v1::CODEC_PAIRS, batch_.Finish());
    engine::SendBatch(shared_->job, shared_->next_batch++, 1, std::move(payload), pairs);
  }

  const std::shared_ptr<Shared> shared_;
  const bool general_;
  std::shared_ptr<Slice> slice_;
  size_t next_key_;
  MemoryWatch memory_{shared_->job.engine().config.memory_limit()};
  PairsBuilder batch_;
  std::optional<Partitioner> partitioner_;  // It takes the place of `batch_`.
};

void StartMergers(const std::shared_ptr<Shared>& shared, bool general) {
  shared->shuffle.PlanBuckets(general ? Side::kGeneral : Side::kPlain, shared->MergerBytes());
  for (size_t i = std::min(shared->job.engine().config.workers(), shared->shuffle.partitions());
       i > 0; --i) {
    Merger::Start(shared, general);
  }
}

void Merge(const std::shared_ptr<Shared>& shared) {
  Job& job = shared->job;
  job.SetPhase(v1::PHASE_MERGE);
  if (!shared->shuffle.HasGeneralKeys()) return StartMergers(shared, /*general=*/false);
  Shuffle& shuffle = shared->shuffle;
  if (shuffle.SpilledWeight(Side::kGeneral) > job.engine().config.table_bytes() / 2) {
    job.ForEach(shuffle.files() + shuffle.tasks(), [shared](size_t number) {
      shared->shuffle.Rehash(shared->job, number, shared->MergerBytes());
    });
  } else {
    job.ForEach(shuffle.files(), [shared](size_t file) { shared->shuffle.LoadGeneral(file); });
    job.Then([&job, shared] {
      job.ForEach(shared->shuffle.partitions(),
                  [shared](size_t it) { shared->shuffle.GroupGeneral(it); });
    });
  }
  job.Then([shared] { StartMergers(shared, /*general=*/false); });
  job.Then([shared] { StartMergers(shared, /*general=*/true); });
}

// The last stage of a job whose members cannot share it. The first to come adds the stages of
// `work`.
void LeaveToOneMember(Job& job, absl::FunctionRef<void()> work) {
  job.claims()->Enter([] { return ClaimLog::Opening{.units = FirstUnits(1), .is_last = true}; });
  if (ClaimOne(job)) work();
  job.Then([&job] { WorkUntilComplete(job, [&job] { Settle(job); }, [] {}); });
}

void MergeAsMember(const std::shared_ptr<Shared>& shared) {
  Job& job = shared->job;
  Shuffle& shuffle = shared->shuffle;
  job.SetPhase(v1::PHASE_MERGE);
  for (const std::string& names : job.claims()->TakeOutputs()) shuffle.AddPublishedFiles(names);
  // The hash of such a key may come from an address, which differs from process to process.
  if (shuffle.HasGeneralKeys()) return LeaveToOneMember(job, [&] { Merge(shared); });
  shuffle.PlanBuckets(Side::kPlain, shared->MergerBytes());
  job.claims()->Enter(
      [&] { return ClaimLog::Opening{.units = FirstUnits(shuffle.buckets()), .is_last = true}; });
  shared->claims_buckets = true;
  WorkUntilComplete(job, [shared] { Merger::Start(shared, /*general=*/false); }, [] {});
}

// The attempt's checkpoints that still hold. The daemon is told if they are outdated.
internal::Run UsableCheckpoints(const Job& job, const std::string& files_version) {
  internal::Run usable;
  const auto& checkpoints = job.attempt().checkpoints();
  if (!checkpoints.empty() && checkpoints[0].files_version() != files_version) {
    internal::Report report;
    report.set_checkpoints_outdated(true);
    job.Send(std::move(report));
    return usable;
  }
  for (const internal::Checkpoint& checkpoint : checkpoints) {
    if (checkpoint.format() == kCheckpointFormat) *usable.add_checkpoints() = checkpoint;
  }
  return usable;
}

uint64_t CountItems(const internal::Run& earlier) {
  uint64_t count = 0;
  for (const internal::Checkpoint& checkpoint : earlier.checkpoints()) {
    for (const internal::Run::Range& items : checkpoint.items())
      count += items.end() - items.first();
  }
  return count;
}

void Resume(Shared& shared, const internal::Run& earlier) {
  for (const internal::Checkpoint& checkpoint : earlier.checkpoints()) {
    for (const std::string& blob : checkpoint.blob_ids()) {
      shared.shuffle.AddFile(RunFile::Open(shared.job.engine().BlobPath(blob)));
    }
    for (const internal::Run::Range& items : checkpoint.items()) {
      shared.earlier.finished[items.first()] = items.end();
    }
    Stamp& last = shared.earlier.stamps[ChunkOf(checkpoint.stamp())];
    last = std::max(last, checkpoint.stamp());
  }
}

std::shared_ptr<MapStage> MakeMapStage(const std::shared_ptr<Shared>& shared,
                                       std::shared_ptr<Source> source, bool is_isolation_run) {
  const auto make_sink = [shared, is_isolation_run](const py::tuple& copy) {
    return std::make_unique<Combiner>(shared->job, copy[0], shared->FoldOf(copy),
                                      is_isolation_run ? nullptr : &shared->shuffle,
                                      shared->earlier);
  };
  return std::make_shared<MapStage>(
      shared->job, MapStage::Plan{.source = std::move(source),
                                  .function = {shared, &shared->functions},
                                  .chunking = is_isolation_run ? MapStage::Chunking::kOneByOne
                                                               : MapStage::Chunking::kByInput,
                                  .make_sink = make_sink,
                                  .is_isolation_run = is_isolation_run,
                                  .finished = is_isolation_run ? Checkpoints().finished
                                                               : shared->earlier.finished,
                                  .output = [shared] { return shared->shuffle.PublishFiles(); }});
}

void MapAlone(const std::shared_ptr<Shared>& shared, const std::shared_ptr<Source>& source) {
  Job& job = shared->job;
  const internal::Run earlier = UsableCheckpoints(job, shared->earlier.files_version);
  job.Advance(CountItems(earlier));
  Resume(*shared, earlier);
  // Running a suspect for real, out of its turn, would upset the order of values.
  RangeSet items = FirstUnits(source->total());
  MakeMapStage(shared, source, /*is_isolation_run=*/true)
      ->StartOnSuspects(ExtractSuspects(job, items));
  job.Then([shared, source] {
    MakeMapStage(shared, source, /*is_isolation_run=*/false)->Start(MapStage::ChunksOf(*source));
  });
  job.Then([shared] { Merge(shared); });
}

void MapAsMember(const std::shared_ptr<Shared>& shared, const std::shared_ptr<Source>& source) {
  Job& job = shared->job;
  ClaimLog& claims = *job.claims();
  // A later member's checkpoints may include this attempt's, so all go by those of the first.
  internal::Run earlier;
  const bool is_whole = earlier.ParseFromString(claims.Enter([&] {
    const internal::Run usable = UsableCheckpoints(job, shared->earlier.files_version);
    claims.counters().done = CountItems(usable);
    claims.counters().failed_items = job.attempt().failed_items();
    return ClaimLog::Opening{.units = MapStage::ChunksOf(*source),
                             .note = usable.SerializeAsString()};
  }));
  if (!is_whole) throw std::runtime_error("the list of the job's checkpoints is damaged");
  Resume(*shared, earlier);
  MakeMapStage(shared, source, /*is_isolation_run=*/false)->StartAsMember({}, [shared] {
    MergeAsMember(shared);
  });
}

void MergePieces(const std::shared_ptr<Shared>& shared) {
  const Callable::Use use(shared->functions, *Worker::Current());
  ImportPieces(shared->job, shared->job.spec().map_reduce().source().pieces(),
               {shared, &shared->shuffle}, shared->FoldOf(use.function()).collects());
  shared->job.Then([shared] { Merge(shared); });
}

}  // namespace

void PlanMapReduce(Job& job) {
  const v1::MapReduce& spec = job.spec().map_reduce();
  const std::shared_ptr<Shared> shared(new Shared{
      .job = job, .functions = {job, spec.functions(), "the mapper, combine or reduce"}});
  if (spec.source().has_pieces()) {
    if (job.claims() == nullptr) return MergePieces(shared);
    return LeaveToOneMember(job, [&] { MergePieces(shared); });
  }
  OpenSource(job, spec.source(), [&job, shared](const std::shared_ptr<Source>& source) {
    shared->earlier.files_version = source->version();
    shared->items = source->total();
    job.claims() != nullptr ? MapAsMember(shared, source) : MapAlone(shared, source);
    job.SetTotal(source->total());
  });
}

void DefineMapReduce(py::module_& module) {
  module.def("read_frame", &ReadPickledFrame);
  module.def("held_elsewhere", &HeldElsewhere);
}

}  // namespace treadle::engine
