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
  struct List final : Block {
    py::object Item(size_t offset) const override {
      return Own(PyList_GetItemRef(list.ptr(), static_cast<Py_ssize_t>(offset)));
    }
    py::object list;
  };

  std::shared_ptr<const Block> LoadBlock(size_t number, uint64_t first) override {
    const v1::Items::Block& block = items_.blocks(static_cast<int>(number));
    const std::string what =
        absl::StrCat("the input items ", first, " to ", first + block.count() - 1);
    auto loaded = std::make_shared<List>();
    loaded->list = CallRunner("load_items", Fetch(job_, block.list(), what), block.count());
    if (!PyList_Check(loaded->list.ptr()) || py::len(loaded->list) != block.count()) {
      throw std::runtime_error(absl::StrCat(what, " are not a list of ", block.count()));
    }
    return loaded;
  }

  Job& job_;
  const v1::Items& items_;
};

}  // namespace

void OpenItems(Job& job, const v1::Items& items, const SourceReady& ready) {
  ready(std::make_shared<ItemsSource>(job, items));
}

}  // namespace treadle::engine
