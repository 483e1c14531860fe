#include "server/engine/mapreduce/combiner.h"

namespace treadle::engine {
namespace {

constexpr size_t kBatch = 64;
// A shorter range leaves too few partial results to be worth a visit to every key.
constexpr uint64_t kLeastChunksToCollapse = 8;

bool IsGeneratorFunction(PyObject* it) {
  return PyFunction_Check(it) &&
         (reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(it))->co_flags & CO_GENERATOR) != 0;
}

bool IsPair(PyObject* it) { return PyTuple_CheckExact(it) && PyTuple_GET_SIZE(it) == 2; }

py::object ToPair(PyObject* it) {
  py::object pair = PyList_CheckExact(it) ? Own(PyList_AsTuple(it)) : py::object();
  return pair && IsPair(pair.ptr()) ? pair : CallPython("as_pair", py::handle(it));
}

py::object IteratorOver(py::handle pairs) {
  PyObject* it = pairs.ptr();
  const bool is_usual = PyList_CheckExact(it) || PyTuple_CheckExact(it) ||
                        PyDictItems_Check(it) != 0 || PyIter_Check(it) != 0;
  return is_usual ? py::iter(pairs) : CallPython("iterate_pairs", pairs);
}

// The self of Combiner::Emit().
struct Receiver {
  PyObject base;
  Combiner* combiner;
};

py::object NewReceiver(Combiner& combiner) {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<py::object> once;
  const auto make_type = [] {
    static PyType_Slot end{};
    static PyType_Spec spec{
        .name = "treadle_engine.Receiver", .basicsize = sizeof(Receiver), .slots = &end};
    return Own(PyType_FromSpec(&spec));
  };
  PyObject* type = once.call_once_and_store_result(make_type).get_stored().ptr();
  py::object receiver = Own(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type), 0));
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
      table_(shuffle != nullptr ? shuffle->AddWalker() : std::make_shared<Runs>(0)),
      is_generator_function_(IsGeneratorFunction(mapper_.ptr())),
      drive_(Package().attr("drive")),
      drain_(Package().attr("drain")) {
  table_.runs().collects = fold_.collects();
  if (shuffle != nullptr)
    spiller_ = std::make_unique<Spiller>(job, *shuffle, table_, earlier.files_version);
  static PyMethodDef method{"emit", Emit, METH_O};
  emit_ = Own(PyCFunction_New(&method, NewReceiver(*this).ptr()));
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
  const Worker::UserCode running(*Worker::Current());
  fold_.EndRange(table_.runs(), range_);
}

[[gnu::always_inline]] inline void Combiner::Hold(PyObject* key, PyObject* value) {
  if (held_ == pending_.size()) [[unlikely]] {
    pending_.resize(held_ + kBatch);
  }
  Pending& pending = pending_[held_++];
  const Packer::Form form = packer_.AppendKey(key, pending.key);
  pending.has_key_object = form != Packer::Form::kPlain;
  if (pending.has_key_object) HoldKeyObject(key, form, pending);
  if (!fold_.Unbox(value, pending.number)) HoldValue(value, pending);
}

[[gnu::always_inline]] inline void Combiner::Take(PyObject* pair) {
  if (IsPair(pair)) [[likely]] {
    Hold(PyTuple_GET_ITEM(pair, 0), PyTuple_GET_ITEM(pair, 1));
    if ((held_ >= kBatch || needs_python_) && !atomic_items_) CommitWithinItem();
  } else {
    TakeAll(py::make_tuple(ToPair(pair)));
  }
}

void Combiner::HoldKeyObject(PyObject* key, Packer::Form form, Pending& pending) {
  objects_.push_back(py::reinterpret_borrow<py::object>(key));
  if (form == Packer::Form::kLocal) return;
  needs_python_ = true;
  try {
    pending.hash = GeneralKey::Hash(key);
  } catch (const py::error_already_set& error) {
    Raise(CallPython("unusable_key", py::handle(key), job_.PublicIndex(index_), item_,
                     error.value()));
  }
}

void Combiner::HoldValue(PyObject* value, Pending& pending) {
  const size_t before = packer_.size();
  if (!fold_.collects() || !packer_.AppendSmallValue(value)) {
    objects_.push_back(py::reinterpret_borrow<py::object>(value));
  }
  needs_python_ |= !fold_.collects();
  pending.number.kind = Number::Kind::kNone;
  pending.value_size = packer_.size() - before;
}

void Combiner::Process(uint64_t index, py::handle item) {
  if (held_ != accepted_pairs_.pairs) Rewind(accepted_pairs_);
  index_ = index;
  item_ = item;
  emitted_ = 0;
  if (is_generator_function_) {
    return Drive(std::array{drive_.ptr(), mapper_.ptr(), item.ptr(), emit_.ptr()});
  }
  TakeAll(Own(PyObject_CallOneArg(mapper_.ptr(), item.ptr())));
}

void Combiner::TakeAll(py::object pairs) {
  PyObject* it = pairs.ptr();
  if (PyGen_CheckExact(it)) return Drive(std::array{drain_.ptr(), it, emit_.ptr()});
  // Nothing can change these meanwhile.
  if (PyTuple_CheckExact(it) || (PyList_CheckExact(it) && Py_REFCNT(it) == 1)) {
    for (PyObject* pair : std::span(PySequence_Fast_ITEMS(it), Py_SIZE(it))) Take(pair);
    return;
  }
  pairs = IteratorOver(pairs);
  while (const auto pair = py::reinterpret_steal<py::object>(PyIter_Next(pairs.ptr()))) {
    Take(pair.ptr());
  }
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
}

void Combiner::Drive(std::span<PyObject* const> function_and_arguments) {
  const std::span arguments = function_and_arguments.subspan(1);
  if (PyObject* none = PyObject_Vectorcall(function_and_arguments.front(), arguments.data(),
                                           arguments.size(), nullptr)) {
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
    combiner.Take(pair);
    Py_RETURN_NONE;
  } catch (const std::exception&) {
    combiner.thrown_ = std::current_exception();
    PyErr_SetNone(PyExc_RuntimeError);
    return nullptr;
  }
}

void Combiner::CommitWithinItem() {
  emitted_ += held_;
  Commit();
  if (emitted_ < 4 * kBatch) return;
  emitted_ = 0;
  if (spiller_ && spiller_->WithinItem()) Cut();
}

void Combiner::Accept(Worker& worker) {
  ++accepted_;
  accepted_pairs_ = {.pairs = held_, .bytes = packer_.size(), .objects = objects_.size()};
  if (needs_python_) {
    const Worker::UserCode running(worker);
    Commit();
  } else if (held_ >= kBatch) {
    Commit();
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

  auto object = objects_.begin();
  for (const Pending& pending : batch) {
    const Table::Key key{.bytes = {bytes + pending.key.offset, pending.key.size},
                         .spelling_size = pending.key.spelling_size,
                         .guess = pending.guess,
                         .hash = pending.hash,
                         .object = pending.has_key_object ? (object++)->ptr() : nullptr};
    const Table::Place place = table_.Find(key, range_.last);
    if (pending.number.kind != Number::Kind::kNone) {
      fold_.AddNumber(place, pending.number, range_);
    } else if (pending.value_size != 0) {
      place.run.AddPacked(place.group, {key.bytes.end() + key.spelling_size, pending.value_size},
                          range_.last);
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
  needs_python_ = false;
}

void Combiner::Flush() {
  Rewind(accepted_pairs_);
  Commit();
  if (spiller_) job_.Advance(std::exchange(accepted_, 0));
}

void Combiner::Reach(uint64_t next, bool chunk_ends) {
  Flush();
  if (spiller_ && spiller_->BetweenItems(next, chunk_ends, range_.last)) Cut();
}

void Combiner::Close() {
  EndRange();
  if (spiller_) spiller_->Close(range_.last);
}

}  // namespace treadle::engine
