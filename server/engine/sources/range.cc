// Evenly spaced integers, made as they are needed.
#include "server/engine/sources/source.h"

namespace treadle::engine {
namespace {

class RangeSource final : public Source {
 public:
  explicit RangeSource(const v1::Range& range) : numbers_(std::make_shared<Numbers>(range)) {
    if (range.count() > 0) AddBlock(range.count());
  }

 private:
  struct Numbers final : Block {
    explicit Numbers(const v1::Range& range) : start(range.start()), step(range.step()) {}
    py::object Item(size_t offset, py::object /*spent*/) const override {
      return Own(PyLong_FromInt64(static_cast<int64_t>(start + (step * offset))));
    }
    // Unsigned, since the product may overflow where the sum does not.
    const uint64_t start;
    const uint64_t step;
  };

  std::shared_ptr<const Block> LoadBlock(size_t /*number*/, uint64_t /*first*/) override {
    return numbers_;
  }

  const std::shared_ptr<const Numbers> numbers_;
};

}  // namespace

std::shared_ptr<Source> OpenRange(const v1::Range& range) {
  return std::make_shared<RangeSource>(range);
}

}  // namespace treadle::engine
