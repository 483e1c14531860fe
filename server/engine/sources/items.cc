// Items that the client pickled, a list to a block.
#include <map>

#include "absl/strings/str_cat.h"
#include "server/engine/core/payloads.h"
#include "server/engine/core/worker.h"
#include "server/engine/sources/source.h"

namespace treadle::engine {
namespace {

// Each worker takes its items from a copy of its own.
class PerWorkerBlock final : public Source::Block {
 public:
  PerWorkerBlock(py::object first, std::function<py::object()> load) : load_(std::move(load)) {
    lists_.emplace(Worker::Current()->number(), std::move(first));
  }

  py::object Item(size_t offset, py::object /*spent*/) const override {
    const MutexLock lock(mutex_);
    py::object& list = lists_[Worker::Current()->number()];
    if (!list) list = load_();
    return Own(PyList_GetItemRef(list.ptr(), static_cast<Py_ssize_t>(offset)));
  }

 private:
  const std::function<py::object()> load_;
  mutable PythonMutex mutex_;
  mutable std::map<uint64_t, py::object> lists_ ABSL_GUARDED_BY(mutex_);
};

class ItemsSource final : public Source {
 public:
  ItemsSource(Job& job, const v1::Items& items) : job_(job), items_(items) {
    for (const v1::Items::Block& block : items.blocks()) AddBlock(block.count());
  }

 private:
  std::shared_ptr<const Block> LoadBlock(size_t number, uint64_t first) override {
    auto [list, is_shareable] = LoadList(number, first);
    if (is_shareable) return Block::Of(std::move(list));
    return std::make_shared<PerWorkerBlock>(
        std::move(list), [this, number, first] { return LoadList(number, first).first; });
  }

  // With whether several workers may use its items, which treadle_engine's OwnItems forbids.
  std::pair<py::object, bool> LoadList(size_t number, uint64_t first) {
    const v1::Items::Block& block = items_.blocks(static_cast<int>(number));
    const uint64_t length = uint64_t{block.before()} + block.count() + block.after();
    const uint64_t start = job_.PublicIndex(first) - block.before();
    const std::string what = absl::StrCat("the input items ", start, " to ", start + length - 1);
    py::object list = CallRunner("load_items", Fetch(job_, block.list(), what), length);
    if (!PyList_Check(list.ptr()) || py::len(list) != length) {
      throw std::runtime_error(absl::StrCat(what, " are not a list of ", length));
    }
    const bool is_shareable = PyList_CheckExact(list.ptr());
    if (length != block.count()) {
      list = Own(PyList_GetSlice(list.ptr(), block.before(),
                                 static_cast<Py_ssize_t>(length - block.after())));
    }
    return {std::move(list), is_shareable};
  }

  Job& job_;
  const v1::Items& items_;
};

}  // namespace

std::shared_ptr<Source> OpenItems(Job& job, const v1::Items& items) {
  return std::make_shared<ItemsSource>(job, items);
}

}  // namespace treadle::engine
