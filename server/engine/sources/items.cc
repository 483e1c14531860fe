// Items that the client pickled, a list to a block.
#include "absl/strings/str_cat.h"
#include "server/engine/payloads.h"
#include "server/engine/sources/source.h"

namespace treadle::engine {
namespace {

class ItemsSource final : public Source {
 public:
  ItemsSource(Job& job, const v1::Items& items) : job_(job), items_(items) {
    for (const v1::Items::Block& block : items.blocks()) AddBlock(block.count());
  }

 private:
  std::shared_ptr<const Block> LoadBlock(size_t number, uint64_t first) override {
    const v1::Items::Block& block = items_.blocks(static_cast<int>(number));
    const uint64_t length = uint64_t{block.before()} + block.count() + block.after();
    const uint64_t start = job_.PublicIndex(first) - block.before();
    const std::string what = absl::StrCat("the input items ", start, " to ", start + length - 1);
    py::object list = CallRunner("load_items", Fetch(job_, block.list(), what), length);
    if (!PyList_Check(list.ptr()) || py::len(list) != length) {
      throw std::runtime_error(absl::StrCat(what, " are not a list of ", length));
    }
    if (length != block.count()) {
      list = Own(PyList_GetSlice(list.ptr(), block.before(),
                                 static_cast<Py_ssize_t>(length - block.after())));
    }
    return Block::Of(std::move(list));
  }

  Job& job_;
  const v1::Items& items_;
};

}  // namespace

void OpenItems(Job& job, const v1::Items& items, const SourceReady& ready) {
  ready(std::make_shared<ItemsSource>(job, items));
}

}  // namespace treadle::engine
