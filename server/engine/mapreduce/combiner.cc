#include "server/engine/mapreduce/combiner.h"

#include "server/engine/core/invoke.h"
#include "server/engine/map/plain_data.h"
#include "server/engine/mapreduce/copies.h"

namespace treadle::engine {
namespace {

constexpr size_t kBatch = 64;
// A shorter range leaves too few partial results to be worth a visit to every key.
constexpr uint64_t kLeastChunksToCollapse = 8;

// Each worker has its own copy of a key, and so has each spill, and the client.
void RequireEqualCopies(py::handle key) {
  if (!HasIdentity(key)) return;
  const GeneralKey original = GeneralKey::Of(Borrow(key));
  const GeneralKey copy = GeneralKey::Of(kPairs.Call("reload_key", key));
  if (!original.Matches(copy.hash, copy.lookup)) Raise(kPairs.Call("unequal_key", key));
}

}  // namespace

Combiner::Combiner(Job& job, py::object mapper, Fold fold, Shuffle* shuffle,
                   const Checkpoints& earlier)
    : job_(job),
      fold_(std::move(fold)),
      earlier_stamps_(earlier.stamps),
      atomic_items_(job.retry_policy().ToleratesFailures()),
      table_(shuffle != nullptr ? shuffle->AddTask() : std::make_shared<Runs>(0)),
      loop_(*this, std::move(mapper)) {
  table_.runs().collects = fold_.collects();
  if (shuffle != nullptr)
    spiller_ = std::make_unique<Spiller>(job, *shuffle, table_, earlier.files_version);
}

void Combiner::SetFunction(py::object functions) {
  const py::tuple copy = std::move(functions);
  loop_.SetMapper(copy[0]);
  fold_.SetFunctions(copy[1], copy[2]);
  combine_context_ = Own(PyContext_CopyCurrent());
}

void Combiner::BeginChunk(uint64_t number, uint64_t first) {
  const auto earlier = earlier_stamps_.find(number);
  const Stamp stamp = earlier != earlier_stamps_.end() ? earlier->second + 1 : StampOfChunk(number);
  if (!has_range_ || stamp != StampOfChunk(ChunkOf(range_.last) + 1)) {
    EndRange();
    range_.first = stamp;
  }
  has_range_ = true;
  range_.last = stamp;
  if (spiller_) spiller_->BeginChunk(first);
}

void Combiner::EndRange() {
  if (fold_.collects() || ChunkOf(range_.last) - ChunkOf(range_.first) < kLeastChunksToCollapse ||
      !table_.runs().HasValues()) {
    return;
  }
  InvokeOrThrow(*Worker::Current(), [this] {
    const InContext context(combine_context_);
    fold_.EndRange(table_.runs(), range_);
  });
}

[[gnu::always_inline]] inline void Combiner::Take(PyObject* key, PyObject*& value, bool is_alone) {
  if (held_ == pending_.size()) [[unlikely]] {
    pending_.resize(held_ + kBatch);
  }
  Pending& pending = pending_[held_++];
  const Packer::Form form = packer_.AppendKey(key, pending.key);
  pending.has_key_object = form != Packer::Form::kPlain;
  if (pending.has_key_object) HoldKeyObject(key, form, is_alone, pending);
  if (!fold_.Unbox(value, pending.number)) HoldValue(value, is_alone, pending);
  if ((held_ >= kBatch || is_urgent_) && !atomic_items_) CommitWithinItem();
}

void Combiner::HoldKeyObject(PyObject* key, Packer::Form form, bool is_alone, Pending& pending) {
  if (form == Packer::Form::kLocal) {
    return objects_.push_back(Borrow(key));
  }
  objects_.push_back(CopyIfShared(key, is_alone));
  runs_python_ = is_urgent_ = true;
  try {
    pending.hash = GeneralKey::Hash(objects_.back());
  } catch (const py::error_already_set& error) {
    Raise(kPairs.Call("unusable_key", py::handle(key), job_.PublicIndex(item_.index), item_.object,
                      ValueOf(error)));
  }
}

void Combiner::HoldValue(PyObject*& value, bool is_alone, Pending& pending) {
  const size_t before = packer_.size();
  const bool is_packed = fold_.Pack(value, packer_);
  const bool is_plain = is_packed || IsUnsharedPlainData(value, is_alone);
  if (!fold_.collects()) {
    runs_python_ = true;
    is_urgent_ |= feed_ == nullptr || !is_plain;
  }
  if (!is_packed) {
    objects_.push_back(is_plain ? Borrow(value) : CopyIfShared(value, is_alone));
    // Or what `combine` makes of the value would seem to be shared with the mapper.
    if (is_alone) Py_SETREF(value, Py_NewRef(Py_None));
  }
  pending.number.kind = Number::Kind::kNone;
  pending.value_size = packer_.size() - before;
}

void Combiner::Process(uint64_t index, py::handle item, Feed* feed) {
  if (held_ != accepted_pairs_.pairs) Rewind(accepted_pairs_);
  feed_ = feed;
  item_ = {.index = index, .object = item};
  has_begun_ = false;
  emitted_ = 0;
  try {
    loop_.Run();
  } catch (const std::exception&) {
    if (!commit_error_) throw;
  }
}

inline void Combiner::NoteAccepted() {
  accepted_pairs_ = {.pairs = held_, .bytes = packer_.size(), .objects = objects_.size()};
}

inline py::handle Combiner::NextItem() {
  if (!std::exchange(has_begun_, true)) return item_.object;
  if (feed_ == nullptr) return {};
  if (held_ >= kBatch || is_urgent_) CommitAsJob();
  item_ = feed_->Next();
  if (!item_.object) return {};
  ++accepted_;
  NoteAccepted();
  emitted_ = 0;
  return item_.object;
}

void Combiner::CommitAsJob() try { Commit(); } catch (const std::exception&) {
  commit_error_ = std::current_exception();
  throw;
}

void Combiner::CommitWithinItem() {
  emitted_ += held_;
  accepted_pairs_.pairs == 0 ? Commit() : CommitAsJob();
  if (emitted_ < 4 * kBatch) return;
  emitted_ = 0;
  if (spiller_ && spiller_->WithinItem()) Cut();
}

void Combiner::Accept() {
  if (commit_error_) std::rethrow_exception(std::exchange(commit_error_, nullptr));
  ++accepted_;
  NoteAccepted();
  if (held_ >= kBatch || is_urgent_) Flush();
}

// A value is as a rule joined to its key's last partial result, and that to the one before.
void Combiner::PrefetchPartials(std::span<const Pending> batch) const {
  struct Cursor {
    const Run::Value* values;
    uint32_t at;
  };
  std::array<Cursor, kBatch> cursors;
  size_t count = 0;
  for (const Pending& it : batch.first(std::min(batch.size(), kBatch))) {
    if (it.guess == KeyIndex::kNoEntry) continue;
    const auto [run, group] = table_.Guessed(it.hash, it.guess);
    if (group->last_value == 0) continue;
    cursors[count++] = {.values = run->values.data(), .at = group->last_value};
    __builtin_prefetch(&run->values[group->last_value - 1]);
  }
  for (int body = 0; body < 2; ++body) {
    for (auto& [values, at] : std::span(cursors.data(), count)) {
      const Run::Value& value = values[at - 1];
      __builtin_prefetch(value.object.ptr());
      at = value.previous != 0 ? value.previous : at;
      __builtin_prefetch(&values[at - 1]);
    }
  }
}

void Combiner::Commit() {
  accepted_pairs_ = {};
  if (!spiller_) return Rewind({});
  const std::span batch(pending_.data(), held_);
  const char* const bytes = packer_.data();
  for (Pending& pending : batch) {
    if (pending.key.size == 0) continue;
    pending.hash = HashKey({bytes + pending.key.offset, pending.key.size});
    table_.Prefetch(pending.hash);
  }
  for (Pending& pending : batch) pending.guess = table_.Guess(pending.hash);
  if (runs_python_ && batch.size() > 1) {
    PrefetchPartials(batch);
  }

  std::optional<InContext> context;
  if (runs_python_) context.emplace(combine_context_);
  auto object = objects_.begin();
  for (const Pending& pending : batch) {
    const Table::Key key{.bytes = {bytes + pending.key.offset, pending.key.size},
                         .spelling_size = pending.key.spelling_size,
                         .guess = pending.guess,
                         .hash = pending.hash,
                         .object = pending.has_key_object ? (object++)->ptr() : nullptr};
    const Table::Place place = table_.Find(key, range_.last);
    if (place.is_first && key.bytes.empty()) RequireEqualCopies(key.object);
    if (pending.number.kind != Number::Kind::kNone) {
      fold_.AddNumber(place, pending.number, range_);
    } else if (pending.value_size != 0) {
      fold_.AddPacked(place, {key.bytes.end() + key.spelling_size, pending.value_size}, range_);
    } else {
      fold_.AddObject(place, std::move(*object++), range_);
    }
  }
  Rewind({});
}

void Combiner::Rewind(const Held& kept) {
  held_ = kept.pairs;
  packer_.Truncate(kept.bytes);
  objects_.resize(kept.objects);
  runs_python_ &= held_ != 0;
  is_urgent_ = false;
}

void Combiner::Flush() {
  Rewind(accepted_pairs_);
  runs_python_ ? InvokeOrThrow(*Worker::Current(), [this] { Commit(); }) : Commit();
  if (spiller_) job_.Advance(std::exchange(accepted_, 0));
}

void Combiner::Reach(uint64_t next, bool chunk_ends) {
  Flush();
  if (spiller_ && spiller_->BetweenItems(next, chunk_ends, range_.last)) Cut();
}

bool Combiner::HandOver(uint64_t next) {
  const bool has_spilled = spiller_->HandOver(next, range_.last);
  if (has_spilled) Cut();
  return has_spilled;
}

void Combiner::Close() {
  EndRange();
  if (spiller_) spiller_->Close(range_.last);
}

}  // namespace treadle::engine
