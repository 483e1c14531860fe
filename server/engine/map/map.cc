#include "server/engine/map/map.h"

#include "server/engine/core/coroutine.h"
#include "server/engine/core/payloads.h"
#include "server/engine/core/shared_stage.h"
#include "server/engine/map/eager_map.h"
#include "server/engine/map/map_stage.h"
#include "server/engine/map/plain_data.h"
#include "server/engine/map/value_size.h"

namespace treadle::engine {
namespace {

constexpr size_t kMapBatchBytes = size_t{1} << 20;

// Collects the values of consecutive items, and sends them as one batch.
class MapSink final : public Sink {
 public:
  MapSink(Job& job, std::shared_ptr<Source> source, py::object function)
      : job_(job), source_(std::move(source)), function_(std::move(function)) {}

  void SetFunction(py::object function) override { function_ = std::move(function); }

  void Process(uint64_t index, py::handle item, Feed* /*feed*/) override {
    py::object value = Own(PyObject_CallOneArg(function_.ptr(), item.ptr()));
    if (!IsCoroutine(value)) return Complete(index, value);
    coroutine_ = std::move(value);
  }

  py::object TakeCoroutine() override { return std::move(coroutine_); }

  void Complete(uint64_t index, py::handle value) override {
    // A function that watches its Context returns early, with what must not pass for its value.
    if (job_.context().Done()) return;
    if (values_.empty()) first_ = index;
    if (IsUnsharedPlainData(value.ptr(), /*alone=*/true)) return Add(value);
    needs_snapshot_ = Borrow(value);
  }

  // The function may change a value when it runs again, long before the batch is pickled.
  void Accept() override {
    if (needs_snapshot_) {
      const SpanWriter::ScopedPhase encoding(v1::PHASE_ENCODE);
      if (!take_snapshot_) take_snapshot_ = CallRunner("snapshot_taker");
      const py::object snapshot = take_snapshot_(std::exchange(needs_snapshot_, {}));
      Add(snapshot);
    }
    if (size_.bytes() >= kMapBatchBytes) Flush();
  }

  void Flush() override {
    if (values_.empty()) return;
    const SpanWriter::ScopedPhase encoding(v1::PHASE_ENCODE);
    size_.Clear();
    Send(first_, std::exchange(values_, py::list()));
  }

 private:
  void Add(py::handle value) {
    size_.Add(value);
    values_.append(value);
  }

  // If the values cannot be pickled, it halves them until it has found those at fault.
  void Send(uint64_t first, const py::list& values) {
    const auto count = static_cast<Py_ssize_t>(values.size());
    py::bytes pickled;
    try {
      pickled = Encode(values);
    } catch (const py::error_already_set& error) {
      if (count == 1) {
        const FailedItem failed_item{.index = first, .item = source_->BlockOf(first).Item(first)};
        return job_.retry_policy().FailItem(Describe(job_, ValueOf(error), failed_item));
      }
      Send(first, Own(PyList_GetSlice(values.ptr(), 0, count / 2)));
      if (job_.context().Done()) return;
      return Send(first + (count / 2), Own(PyList_GetSlice(values.ptr(), count / 2, count)));
    }
    SendBatch(job_, first, count, Store(job_, job_.codec(), pickled));
    job_.Advance(count);
  }

  Job& job_;
  const std::shared_ptr<Source> source_;
  py::object function_;
  py::object coroutine_;
  py::object needs_snapshot_;
  py::object take_snapshot_;
  uint64_t first_ = 0;
  py::list values_;
  BatchSize size_;
};

// The items whose values or failures were in the store when this engine got the job.
RangeSet StoredItems(const Job& job) {
  RangeSet stored;
  for (const internal::Run::Range& it : job.attempt().finished())
    stored.Add({it.first(), it.end()});
  return stored;
}

void StartAlone(Job& job, const std::shared_ptr<MapStage>& stage, RangeSet items) {
  const RangeSet suspects = ExtractSuspects(job, items);
  if (suspects.empty()) return stage->Start(items);
  stage->StartOnSuspects(suspects);
  job.Then([stage, items] { stage->Start(items); });
}

void StartAsMember(Job& job, MapStage& stage, const RangeSet& items, const RangeSet& stored) {
  ClaimLog& claims = *job.claims();
  claims.Enter([&] {
    claims.counters().done = stored.size();
    claims.counters().failed_items = job.attempt().failed_items();
    return ClaimLog::Opening{.units = items, .is_last = true};
  });
  // Only this member knows that these have crashed another, and how often.
  RangeSet wanted;
  for (const uint64_t item : job.attempt().suspects()) wanted.Add({item, item + 1});
  for (const v1::Failure& it : job.attempt().condemned()) {
    wanted.Add({it.item_index(), it.item_index() + 1});
  }
  stage.StartAsMember(claims.TakeOverUnstored(stored, wanted), [] {});
}

}  // namespace

void PlanMap(Job& job) {
  const v1::Map& map = job.spec().map();
  const auto function = std::make_shared<Callable>(job, map.function(), "the function");
  OpenSource(job, map.source(), [&job, function](const std::shared_ptr<Source>& source) {
    MapStage::Plan plan{
        .source = source, .function = function, .make_sink = [&job, source](py::object copy) {
          return std::make_unique<MapSink>(job, source, std::move(copy));
        }};
    if (job.spec().map().eager()) plan = PlanEagerly(job, source, function);
    const auto stage = std::make_shared<MapStage>(job, std::move(plan));
    const RangeSet stored = StoredItems(job);
    RangeSet items = FirstUnits(source->total());
    items.Remove(stored);
    if (job.claims() != nullptr) {
      StartAsMember(job, *stage, items, stored);
    } else {
      job.Advance(stored.size());
      StartAlone(job, stage, std::move(items));
    }
    job.SetTotal(source->total());
  });
}

}  // namespace treadle::engine
