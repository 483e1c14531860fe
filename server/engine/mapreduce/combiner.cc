#include "server/engine/mapreduce/combiner.h"

namespace treadle::engine {
namespace {

constexpr size_t kMaxPending = 256;

}  // namespace

Combiner::Combiner(Job& job, py::object mapper, Fold fold, std::shared_ptr<Runs> runs)
    : job_(job),
      mapper_(std::move(mapper)),
      fold_(std::move(fold)),
      dropping_(runs == nullptr),
      atomic_items_(job.options().retries() > 0 ||
                    job.options().on_error() != v1::ON_ERROR_UNSPECIFIED),
      table_(std::move(runs)) {}

void Combiner::BeginChunk(uint64_t number) {
  stamp_ = number << kStampChunkShift;
  last_was_general_ = false;
}

void Combiner::Process(uint64_t index, py::handle item) {
  Discard();
  py::object pairs = Own(PyObject_CallOneArg(mapper_.ptr(), item.ptr()));
  if (!PyGen_CheckExact(pairs.ptr())) {
    pairs = PyList_CheckExact(pairs.ptr()) ? py::iter(pairs) : CallPython("iterate_pairs", pairs);
  }
  while (PyObject* next = PyIter_Next(pairs.ptr())) {
    auto pair = py::reinterpret_steal<py::object>(next);
    if (!PyTuple_CheckExact(next) || PyTuple_GET_SIZE(next) != 2)
      pair = CallPython("as_pair", pair);
    Hold(PyTuple_GET_ITEM(pair.ptr(), 0), PyTuple_GET_ITEM(pair.ptr(), 1), index, item);
    if (!atomic_items_ && (needs_python_ || pending_.size() >= kMaxPending)) Commit();
  }
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
}

inline void Combiner::Hold(PyObject* key, PyObject* value, uint64_t index, py::handle item) {
  Pending& pending = pending_.emplace_back();
  pending.value = py::reinterpret_borrow<py::object>(value);
  needs_python_ |= fold_.NeedsPython(value);
  if (const std::optional<KeyWriter::Written> plain = keys_.Append(key)) [[likely]] {
    pending.plain = *plain;
    pending.hash = HashKey({keys_.data() + plain->offset, plain->size});
    table_.Prefetch(pending.hash);
    return;
  }
  needs_python_ = true;
  if (PyObject_Hash(key) == -1) {
    const py::error_already_set error;
    Raise(CallPython("unusable_key", py::handle(key), index, item, error.value()));
  }
  pending.general = {.first = py::reinterpret_borrow<py::object>(key), .lookup = LookupKey(key)};
  pending.hash = py::hash(pending.general.lookup);
}

void Combiner::Accept(Worker& worker) {
  std::optional<Worker::UserCode> running;
  if (needs_python_) running.emplace(worker);
  Commit();
  ++accepted_;
}

void Combiner::Commit() {
  if (dropping_) return Discard();
  for (const Pending& pending : pending_) {
    const bool general = static_cast<bool>(pending.general.first);
    stamp_ += std::exchange(last_was_general_, general) != general ? 1 : 0;
    const auto [run, group] =
        general ? table_.FindGeneral(pending.hash, pending.general, stamp_)
                : table_.FindPlain(pending.hash,
                                   {keys_.data() + pending.plain.offset, pending.plain.size},
                                   pending.plain.spelling_size, stamp_);
    fold_.Add(run, group, pending.value.ptr(), stamp_);
  }
  Discard();
}

void Combiner::Discard() {
  pending_.clear();
  keys_.Clear();
  needs_python_ = false;
}

void Combiner::Flush() {
  if (!dropping_) job_.Advance(std::exchange(accepted_, 0));
}

}  // namespace treadle::engine
