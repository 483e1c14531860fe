// A MapReduce's stages: source, map and combine by lane, then merge and reduce by partition.
#include "server/engine/kinds.h"
#include "server/engine/mapreduce/columns.h"
#include "server/engine/mapreduce/combiner.h"
#include "server/engine/mapreduce/shuffle.h"
#include "server/engine/payloads.h"

namespace treadle::engine {
namespace {

struct Shared {
  // The mapper, and the fold.
  std::pair<py::object, Fold> Functions() {
    auto [mapper, combine, reduce] =
        functions.ForTask().cast<std::tuple<py::object, py::object, py::object>>();
    return {std::move(mapper), Fold(std::move(combine), std::move(reduce))};
  }

  Job& job;
  Callable functions;
  Shuffle shuffle;
  std::atomic<size_t> next_partition = 0;
  std::atomic<uint64_t> next_batch = 0;
};

// A task that claims partitions, and streams out their keys' results.
class Merger {
 public:
  Merger(std::shared_ptr<Shared> shared, bool general)
      : shared_(std::move(shared)), general_(general) {}

  Turn Run(Worker& worker) {
    if (!fold_) fold_.emplace(shared_->Functions().second);
    while (!shared_->job.context().Done()) {
      if (next_key_ < keys_.size()) {
        Emit(keys_[next_key_++], *fold_, worker);
      } else if (!NextPartition()) {
        SendBatch();
        break;
      }
      if (batch_.full()) SendBatch();
      if (worker.ShouldYield()) return Turn::Yield();
    }
    return Turn::Done();
  }

 private:
  bool NextPartition() {
    Trail::SetPhase(v1::PHASE_MERGE);
    Shuffle& shuffle = shared_->shuffle;
    if (partition_ < kPartitions && !general_) shuffle.ReleasePlain(partition_);
    partition_ = shared_->next_partition++;
    if (partition_ >= kPartitions) return false;
    keys_ = general_ ? shuffle.TakeGeneral(partition_) : shuffle.GroupPlain(partition_);
    next_key_ = 0;
    return true;
  }

  void Emit(Parts& parts, const Fold& fold, Worker& worker) {
    SortParts(parts);
    Outcome value;
    if (!fold.reduces() && Fold::IsNative(parts)) {
      value = fold.Merge(parts);
    } else {
      Trail::SetPhase(v1::PHASE_REDUCE);
      try {
        const Worker::UserCode running(worker);
        value = fold.Merge(parts);
        if (fold.reduces()) value = fold.Reduce(FirstKey(parts), std::move(value));
      } catch (const py::error_already_set& error) {
        CallPython("note_key", error.value(), FirstKey(parts));
        throw;
      }
    }
    if (general_) return batch_.AddGeneral(FirstKey(parts), std::move(value));
    batch_.AddPlain(parts.front().group->spelling(), std::move(value));
  }

  void SendBatch() {
    if (batch_.empty()) return;
    const Trail::Aside encoding(v1::PHASE_ENCODE);
    const Job& job = shared_->job;
    v1::Payload payload =
        job.codec() == v1::CODEC_JSON
            ? Store(job, v1::CODEC_JSON,
                    py::bytes(CallRunner("encode_pairs", py::bytes(batch_.Finish()))))
            : Store(job, v1::CODEC_PAIRS, batch_.Finish());
    engine::SendBatch(shared_->job, shared_->next_batch++, 1, std::move(payload));
  }

  const std::shared_ptr<Shared> shared_;
  const bool general_;
  std::optional<Fold> fold_;
  size_t partition_ = kPartitions;
  std::vector<Parts> keys_;
  size_t next_key_ = 0;
  PairsBuilder batch_;
};

void StartMergers(const std::shared_ptr<Shared>& shared, bool general) {
  shared->next_partition = 0;
  for (size_t i = std::min(shared->job.host().settings.workers, kPartitions); i > 0; --i) {
    shared->job.Spawn([merger = std::make_shared<Merger>(shared, general)](Worker& worker) {
      return merger->Run(worker);
    });
  }
}

void Merge(const std::shared_ptr<Shared>& shared) {
  Job& job = shared->job;
  job.SetPhase(v1::PHASE_MERGE);
  if (!shared->shuffle.HasGeneralKeys()) return StartMergers(shared, /*general=*/false);
  job.ForEach(kPartitions, [shared](size_t partition) { shared->shuffle.GroupGeneral(partition); });
  job.Then([shared] { StartMergers(shared, /*general=*/false); });
  job.Then([shared] { StartMergers(shared, /*general=*/true); });
}

std::shared_ptr<Walk> MakeWalk(const std::shared_ptr<Shared>& shared,
                               std::shared_ptr<Source> source, bool rehearsal) {
  const auto make_sink = [shared, rehearsal](Walk&) {
    auto [mapper, fold] = shared->Functions();
    return std::make_unique<Combiner>(shared->job, std::move(mapper), std::move(fold),
                                      rehearsal ? nullptr : shared->shuffle.AddLane());
  };
  return std::make_shared<Walk>(shared->job, Walk::Plan{.source = std::move(source),
                                                        .chunking = Walk::Chunking::kByInput,
                                                        .make_sink = make_sink,
                                                        .rehearsal = rehearsal});
}

}  // namespace

void PlanMapReduce(Job& job) {
  const v1::MapReduce& spec = job.run().spec().map_reduce();
  const std::shared_ptr<Shared> shared(new Shared{
      .job = job, .functions = {job, spec.functions(), "the mapper, combine or reduce"}});
  OpenSource(job, spec.source(), [&job, shared](const std::shared_ptr<Source>& source) {
    job.SetTotal(source->total());
    const std::vector<Range> everything{{0, source->total()}};
    // Running a suspect for real, out of its turn, would upset the order of values.
    std::vector<Range> rest = everything;
    MakeWalk(shared, source, /*rehearsal=*/true)->Start(ExtractSuspects(job, rest), 1);
    job.Then([&job, shared, source, everything] {
      MakeWalk(shared, source, /*rehearsal=*/false)->Start(everything, job.host().settings.workers);
    });
    job.Then([shared] { Merge(shared); });
  });
}

}  // namespace treadle::engine
