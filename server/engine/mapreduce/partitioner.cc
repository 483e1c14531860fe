#include "server/engine/mapreduce/partitioner.h"

#include <algorithm>

#include "server/engine/core/invoke.h"
#include "server/engine/core/payloads.h"
#include "server/engine/map/value_size.h"
#include "server/engine/mapreduce/run_format.h"
#include "server/engine/mapreduce/values.h"

namespace treadle::engine {
namespace {

const PythonModule kPlacement("treadle_engine.mapreduce.placement");

// The low bits choose a key's bucket in the merge, where every bucket should have work.
constexpr int kBucketBits = 20;
// A piece should be worth its frame and its pickle, and a batch should stay in the cache.
constexpr uint64_t kPieceBytes = uint64_t{32} << 10;
constexpr uint64_t kLeastBatchBytes = uint64_t{4} << 20;
constexpr uint64_t kObjectsPerWeighing = 16;

uint64_t HashPlain(py::handle key) {
  Packer packer;
  Packer::Key written;
  if (packer.AppendKey(key.ptr(), written) != Packer::Form::kPlain) {
    throw py::type_error("the key is not plain");
  }
  return HashKey({packer.data(), written.size});
}

}  // namespace

Partitioner::Partitioner(Job& job, std::atomic<uint64_t>& next_batch, uint64_t bytes)
    : job_(job),
      next_batch_(next_batch),
      limit_(std::min(bytes,
                      std::max(kLeastBatchBytes, kPieceBytes * job.spec().share().partitions()))),
      stamp_(StampOfChunk(job.spec().share().number())),
      runs_(job.spec().share().partitions()) {}

void Partitioner::Add(Parts parts, bool general, const Fold& fold, Worker& worker) {
  const Part& first = parts.front();
  const auto run_for = [this](uint64_t hash) -> Run& {
    return runs_[(hash >> kBucketBits) % runs_.size()];
  };
  GeneralKey key;
  if (general) {
    key = GeneralKey::Of(FirstKey(parts));
    Count(key.first);
  }
  Run& run = run_for(general ? StableHash(key.lookup) : HashKey(first.group->key()));
  Group* group = &NewGroup(run, first, general ? &key : nullptr, stamp_);

  if (fold.collects()) {
    for (const py::handle value : CollectValues(parts, limit_)) {
      if (bytes_ > limit_ && group->last_value != 0) {
        if (job_.context().Done()) return;
        const Stamp next = group->first + 1;
        Send();
        group = &NewGroup(run, first, general ? &key : nullptr, next);
      }
      run.AddValue(*group, {.object = Borrow(value), .stamp = group->first});
      Count(value);
    }
  } else if (Fold::IsNative(parts)) {
    fold.Condense(parts, run, *group);
  } else {
    NamingKey(*first.run, *first.group,
              [&] { InvokeOrThrow(worker, [&] { fold.Condense(parts, run, *group); }); });
    if (group->last_value != 0) Count(run.values.back().object);
  }
  if (bytes_ > limit_) Send();
}

void Partitioner::Send() {
  if (std::exchange(bytes_, 0) == 0) return;
  const SpanWriter::ScopedPhase encoding(v1::PHASE_ENCODE);
  v1::Partitions batch;
  batch.set_unplaced_type(unplaced_type_);
  for (uint32_t partition = 0; partition < runs_.size(); ++partition) {
    Run& run = runs_[partition];
    if (run.groups.empty()) continue;
    const std::string bytes = Serialize(run, "a key or a value, to send it to another host");
    run.Clear();
    const py::gil_scoped_release detached;
    AppendFrame(bytes, (*batch.mutable_pieces())[partition]);
  }
  SendBatch(job_, next_batch_++, 1, Store(job_, v1::CODEC_PARTITIONS, batch.SerializeAsString()));
}

uint64_t Partitioner::StableHash(py::handle lookup) {
  if (!unplaced_type_.empty()) return 0;
  if (!hash_plain_) hash_plain_ = py::cpp_function(HashPlain);
  const py::object hash = kPlacement.Call("stable_hash", lookup, hash_plain_);
  if (!py::isinstance<py::str>(hash)) return hash.cast<uint64_t>();
  unplaced_type_ = hash.cast<std::string>();
  return 0;
}

Group& Partitioner::NewGroup(Run& run, const Part& like, const GeneralKey* key, Stamp stamp) {
  Group& group = run.CopyKey(*like.run, *like.group, key);
  group.first = stamp;
  bytes_ += group.Words() * sizeof(uint64_t);
  return group;
}

void Partitioner::Count(py::handle object) {
  if (objects_++ % kObjectsPerWeighing == 0) {
    // With this many references of ours, it counts whole: its pickle shares nothing.
    weight_ = static_cast<uint64_t>(Weigh(object, Py_REFCNT(object.ptr())));
  }
  bytes_ += sizeof(Run::Value) + weight_;
}

}  // namespace treadle::engine
