#include "server/engine/mapreduce/combiner.h"

namespace treadle::engine {
namespace {

constexpr size_t kBatch = 128;

bool IsGeneratorFunction(PyObject* it) {
  return PyFunction_Check(it) &&
         (reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(it))->co_flags & CO_GENERATOR) != 0;
}

bool IsPair(PyObject* it) { return PyTuple_CheckExact(it) && PyTuple_GET_SIZE(it) == 2; }

// The self of Combiner::Emit().
struct Receiver {
  PyObject base;
  Combiner* combiner;
};

py::object NewReceiver(Combiner& combiner) {
  static PyType_Slot end{};
  static PyType_Spec spec{
      .name = "treadle_engine.Receiver", .basicsize = sizeof(Receiver), .slots = &end};
  static auto* const kType =
      reinterpret_cast<PyTypeObject*>(Own(PyType_FromSpec(&spec)).release().ptr());
  py::object receiver = Own(PyType_GenericAlloc(kType, 0));
  reinterpret_cast<Receiver*>(receiver.ptr())->combiner = &combiner;
  return receiver;
}

}  // namespace

Combiner::Combiner(Job& job, py::object mapper, Fold fold, Shuffle* shuffle,
                   const Checkpoints& earlier)
    : job_(job),
      mapper_(std::move(mapper)),
      fold_(std::move(fold)),
      earlier_stamps_(earlier.stamps),
      atomic_items_(job.options().retries() > 0 ||
                    job.options().on_error() != v1::ON_ERROR_UNSPECIFIED),
      table_(shuffle != nullptr ? shuffle->AddWalker() : std::make_shared<Runs>()) {
  table_.runs().collects = fold_.collects();
  if (shuffle != nullptr)
    spiller_ = std::make_unique<Spiller>(job, *shuffle, table_, earlier.files_version);
  if (IsGeneratorFunction(mapper_.ptr())) {
    static PyMethodDef method{"emit", Emit, METH_O};
    drive_ = Package().attr("drive");
    emit_ = Own(PyCFunction_New(&method, NewReceiver(*this).ptr()));
  }
}

void Combiner::BeginChunk(uint64_t number, uint64_t first) {
  const auto earlier = earlier_stamps_.find(number);
  stamp_ = earlier != earlier_stamps_.end() ? earlier->second + 1 : number << kStampChunkShift;
  if (spiller_) spiller_->BeginChunk(first);
  last_was_general_ = false;
}

void Combiner::Process(uint64_t index, py::handle item) {
  if (pending_.size() != accepted_pairs_.pairs) Rewind(accepted_pairs_);
  index_ = index;
  item_ = item;
  emitted_ = 0;
  if (drive_) return Drive();
  py::object pairs = Own(PyObject_CallOneArg(mapper_.ptr(), item.ptr()));
  if (!PyGen_CheckExact(pairs.ptr())) {
    pairs = PyList_CheckExact(pairs.ptr()) ? py::iter(pairs) : CallPython("iterate_pairs", pairs);
  }
  while (const auto pair = py::reinterpret_steal<py::object>(PyIter_Next(pairs.ptr()))) {
    if (!TakeShortly(pair.ptr())) Take(pair.ptr());
  }
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
}

void Combiner::Drive() {
  const std::array arguments{mapper_.ptr(), item_.ptr(), emit_.ptr()};
  if (PyObject* none =
          PyObject_Vectorcall(drive_.ptr(), arguments.data(), arguments.size(), nullptr)) {
    return Py_DECREF(none);
  }
  const py::object error = Own(PyErr_GetRaisedException());
  if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
  // The first frame is none of the user's.
  if (const auto frames =
          py::reinterpret_steal<py::object>(PyException_GetTraceback(error.ptr()))) {
    PyException_SetTraceback(error.ptr(), py::object(frames.attr("tb_next")).ptr());
  }
  Raise(error);
}

PyObject* Combiner::Emit(PyObject* self, PyObject* pair) {
  Combiner& combiner = *reinterpret_cast<Receiver*>(self)->combiner;
  try {
    if (!combiner.TakeShortly(pair)) combiner.Take(pair);
    Py_RETURN_NONE;
  } catch (const std::exception&) {
    combiner.thrown_ = std::current_exception();
    PyErr_SetNone(PyExc_RuntimeError);
    return nullptr;
  }
}

[[gnu::always_inline]] inline std::optional<ShortKey> Combiner::ShortKeyOf(PyObject* key,
                                                                           PyObject* value) {
  const bool fits =
      fold_.sums() && !atomic_items_ && table_.short_sums().pays() && IsSmallInteger(value);
  return fits ? ShortKey::Of(key) : std::nullopt;
}

inline bool Combiner::SettleTerm() {
  const TermQueue::Term& term = terms_.Pop();
  if (table_.short_sums().TryAdd(term.key, term.value)) return false;
  Hold(term.key.ToObject().ptr(), py::int_(term.value).ptr());
  return true;
}

inline bool Combiner::TakeShortly(PyObject* pair) {
  if (!IsPair(pair)) return false;
  PyObject* value = PyTuple_GET_ITEM(pair, 1);
  const std::optional<ShortKey> key = ShortKeyOf(PyTuple_GET_ITEM(pair, 0), value);
  if (!key) return false;
  table_.short_sums().Prefetch(*key);
  terms_.Push({{key->low, key->high}, SmallInteger(value)});
  if (terms_.full() && SettleTerm()) CommitIfDue();
  return true;
}

void Combiner::Take(PyObject* pair) {
  py::object unpacked;
  if (!IsPair(pair)) pair = (unpacked = CallPython("as_pair", py::handle(pair))).ptr();
  while (!terms_.empty()) SettleTerm();
  Hold(PyTuple_GET_ITEM(pair, 0), PyTuple_GET_ITEM(pair, 1));
  if (!atomic_items_) CommitIfDue();
}

inline void Combiner::CommitIfDue() {
  const bool many = ++emitted_ % kBatch == 0;
  if (many || needs_python_ || pending_.size() >= kBatch) Commit();
  if (many && spiller_ && spiller_->WithinItem()) ++stamp_;
}

inline void Combiner::Hold(PyObject* key, PyObject* value) {
  needs_python_ |= fold_.NeedsPython(value);
  Pending& pending = pending_.emplace_back(py::reinterpret_borrow<py::object>(value));
  pending.short_key = ShortKeyOf(key, value);
  if (!keys_.Append(key, pending.plain)) [[unlikely]] {
    HoldGeneral(key);
  }
}

void Combiner::HoldGeneral(PyObject* key) {
  needs_python_ = true;
  if (PyObject_Hash(key) == -1) {
    const py::error_already_set error;
    Raise(CallPython("unusable_key", py::handle(key), job_.PublicIndex(index_), item_,
                     error.value()));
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
    const Table::Place place =
        general ? table_.FindGeneral(pending.hash, general_keys_[next_general++], stamp_)
                : table_.FindPlain(pending.hash, pending.guess, KeyOf(pending),
                                   pending.plain.spelling_size, stamp_);
    fold_.Add(place.run, place.group, pending.value.ptr(), stamp_);
    if (pending.short_key) table_.Admit(*pending.short_key, place);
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
  while (!terms_.empty()) SettleTerm();
  Commit();
  if (spiller_) job_.Advance(std::exchange(accepted_, 0));
}

void Combiner::Reach(uint64_t next, bool chunk_ends) {
  Flush();
  if (spiller_ && spiller_->BetweenItems(next, chunk_ends, stamp_)) ++stamp_;
}

void Combiner::Close() {
  table_.Settle();
  if (spiller_) spiller_->Close(stamp_);
}

}  // namespace treadle::engine
