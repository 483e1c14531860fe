#include "server/engine/sources/source.h"

#include <algorithm>

#include "server/engine/sources/lazy_items.h"

namespace treadle::engine {
namespace {

class ObjectBlock final : public Source::Block {
 public:
  explicit ObjectBlock(py::object items)
      : items_(std::move(items)),
        lazy_(py::isinstance<LazyItems>(items_) ? items_.cast<const LazyItems*>() : nullptr) {}

  py::object Item(size_t offset, py::object spent) const override {
    py::object item = lazy_ != nullptr
                          ? lazy_->Item(offset, std::move(spent))
                          : Own(PyList_GetItemRef(items_.ptr(), static_cast<Py_ssize_t>(offset)));
    if (py::type::handle_of(item).is(unreadable_)) Raise(item.attr("error"));
    return item;
  }

 private:
  const py::object items_;
  const LazyItems* lazy_;
  const py::object unreadable_ = kSources.Get("Unreadable");
};

}  // namespace

std::shared_ptr<const Source::Block> Source::Block::Of(py::object items) {
  return std::make_shared<ObjectBlock>(std::move(items));
}

Source::BlockRef Source::BlockOf(uint64_t index) {
  const size_t number = std::ranges::upper_bound(ends_, index) - ends_.begin();
  BlockRef ref{.first = number == 0 ? 0 : ends_.at(number - 1), .end = ends_.at(number)};
  const SpanWriter::ScopedPhase loading(v1::PHASE_LOAD);
  Slot& slot = slots_[number];
  const MutexLock lock(slot.mutex);
  ref.block = slot.block.lock();
  if (ref.block == nullptr) slot.block = ref.block = LoadBlock(number, ref.first);
  return ref;
}

py::object Source::Reload(uint64_t index) {
  const size_t number = std::ranges::upper_bound(ends_, index) - ends_.begin();
  const uint64_t first = number == 0 ? 0 : ends_.at(number - 1);
  const SpanWriter::ScopedPhase loading(v1::PHASE_LOAD);
  const MutexLock lock(slots_[number].mutex);
  return LoadBlock(number, first)->Item(index - first, {});
}

void Source::AddBlock(uint64_t items) {
  ends_.push_back(total() + items);
  slots_.emplace_back();
}

void OpenSource(Job& job, const v1::Source& source, const SourceReady& ready) {
  if (source.has_files()) return OpenFiles(job, source.files(), ready);
  if (source.has_range()) return ready(OpenRange(source.range()));
  if (source.has_job_id()) return ready(OpenResult(job, source.job_id()));
  if (source.has_batches()) return ready(OpenBatches(job, source.batches()));
  ready(OpenItems(job, source.items()));
}

}  // namespace treadle::engine
