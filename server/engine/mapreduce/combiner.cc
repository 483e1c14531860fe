#include "server/engine/mapreduce/combiner.h"

namespace treadle::engine {
namespace {

constexpr size_t kBatch = 128;

}  // namespace

Combiner::Combiner(Job& job, py::object mapper, Fold fold, Shuffle* shuffle,
                   const Checkpoints& earlier)
    : job_(job),
      mapper_(std::move(mapper)),
      fold_(std::move(fold)),
      earlier_stamps_(earlier.stamps),
      atomic_items_(job.options().retries() > 0 ||
                    job.options().on_error() != v1::ON_ERROR_UNSPECIFIED),
      table_(shuffle != nullptr ? shuffle->AddLane() : std::make_shared<Runs>()) {
  table_.runs().collects = fold_.collects();
  if (shuffle != nullptr)
    spiller_ = std::make_unique<Spiller>(job, *shuffle, table_, earlier.files_version);
}

void Combiner::BeginChunk(uint64_t number, uint64_t first) {
  const auto earlier = earlier_stamps_.find(number);
  stamp_ = earlier != earlier_stamps_.end() ? earlier->second + 1 : number << kStampChunkShift;
  if (spiller_) spiller_->BeginChunk(first);
  last_was_general_ = false;
}

void Combiner::Process(uint64_t index, py::handle item) {
  Rewind(accepted_pairs_);
  py::object pairs = Own(PyObject_CallOneArg(mapper_.ptr(), item.ptr()));
  if (!PyGen_CheckExact(pairs.ptr())) {
    pairs = PyList_CheckExact(pairs.ptr()) ? py::iter(pairs) : CallPython("iterate_pairs", pairs);
  }
  size_t emitted = 0;
  while (PyObject* next = PyIter_Next(pairs.ptr())) {
    auto pair = py::reinterpret_steal<py::object>(next);
    if (!PyTuple_CheckExact(next) || PyTuple_GET_SIZE(next) != 2)
      pair = CallPython("as_pair", pair);
    Hold(PyTuple_GET_ITEM(pair.ptr(), 0), PyTuple_GET_ITEM(pair.ptr(), 1), index, item);
    if (atomic_items_) continue;
    const bool many = ++emitted % kBatch == 0;
    if (many || needs_python_ || pending_.size() >= kBatch) Commit();
    if (many && spiller_ && spiller_->WithinItem()) ++stamp_;
  }
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
}

inline void Combiner::Hold(PyObject* key, PyObject* value, uint64_t index, py::handle item) {
  needs_python_ |= fold_.NeedsPython(value);
  Pending& pending = pending_.emplace_back(py::reinterpret_borrow<py::object>(value));
  if (!keys_.Append(key, pending.plain)) [[unlikely]] {
    HoldGeneral(key, index, item);
  }
}

void Combiner::HoldGeneral(PyObject* key, uint64_t index, py::handle item) {
  needs_python_ = true;
  if (PyObject_Hash(key) == -1) {
    const py::error_already_set error;
    Raise(CallPython("unusable_key", py::handle(key), index, item, error.value()));
  }
  general_keys_.push_back(
      {.first = py::reinterpret_borrow<py::object>(key), .lookup = LookupKey(key)});
  pending_.back().hash = py::hash(general_keys_.back().lookup);
}

void Combiner::Accept(Worker& worker) {
  ++accepted_;
  accepted_pairs_ = {
      .pairs = pending_.size(), .key_bytes = keys_.size(), .general_keys = general_keys_.size()};
  if (needs_python_) {
    const Worker::UserCode running(worker);
    Commit();
  } else if (pending_.size() >= kBatch) {
    Commit();
  }
}

void Combiner::Commit() {
  accepted_pairs_ = {};
  if (!spiller_) return Rewind({});
  for (Pending& pending : pending_) {
    if (pending.plain.size == 0) continue;
    pending.hash = HashKey(KeyOf(pending));
    table_.Prefetch(pending.hash);
  }
  for (Pending& pending : pending_) {
    if (pending.plain.size != 0) pending.guess = table_.Guess(pending.hash);
  }
  size_t next_general = 0;
  for (const Pending& pending : pending_) {
    const bool general = pending.plain.size == 0;
    stamp_ += std::exchange(last_was_general_, general) != general ? 1 : 0;
    const auto [run, group] =
        general ? table_.FindGeneral(pending.hash, general_keys_[next_general++], stamp_)
                : table_.FindPlain(pending.hash, pending.guess, KeyOf(pending),
                                   pending.plain.spelling_size, stamp_);
    fold_.Add(run, group, pending.value.ptr(), stamp_);
  }
  Rewind({});
}

void Combiner::Rewind(const Held& kept) {
  pending_.resize(kept.pairs);
  keys_.Truncate(kept.key_bytes);
  general_keys_.resize(kept.general_keys);
  needs_python_ = false;
}

void Combiner::Flush() {
  Rewind(accepted_pairs_);
  Commit();
  if (spiller_) job_.Advance(std::exchange(accepted_, 0));
}

void Combiner::Reach(uint64_t next, bool chunk_ends) {
  Flush();
  if (spiller_ && spiller_->BetweenItems(next, chunk_ends, stamp_)) ++stamp_;
}

void Combiner::Close() {
  if (spiller_) spiller_->Close(stamp_);
}

}  // namespace treadle::engine
