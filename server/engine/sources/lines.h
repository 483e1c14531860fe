// The lines of a block of UTF-8.
#pragma once

#include <cstring>
#include <string_view>
#include <vector>

#include "server/engine/sources/lazy_items.h"
#include "server/engine/sources/line_breaks.h"

namespace treadle::engine {

class Lines final : public LazyItems {
 public:
  // `explain` is given the line's bytes after its offset.
  Lines(py::bytes text, py::object path, uint64_t first_line, py::object explain)
      : LazyItems(std::move(path), first_line, std::move(explain)),
        text_(std::move(text)),
        lines_(SplitLines(text_)),
        is_ascii_(IsAscii(text_)) {}

  size_t size() const { return lines_.size(); }

 private:
  py::object Make(size_t offset, py::object /*spent*/) const override {
    const std::string_view line = lines_.at(offset);
    // Python has shorter strings ready made.
    if (is_ascii_ && line.size() > 1) {
      PyObject* text = PyUnicode_New(std::ssize(line), 0x7f);
      if (text != nullptr) std::memcpy(PyUnicode_1BYTE_DATA(text), line.data(), line.size());
      return Steal(text);
    }
    return Steal(PyUnicode_DecodeUTF8(line.data(), std::ssize(line), nullptr));
  }

  py::object Explain(const py::object& explain, size_t offset) const override {
    return explain(offset, py::bytes(lines_.at(offset)));
  }

  const py::bytes text_;
  const std::vector<std::string_view> lines_;
  const bool is_ascii_;
};

}  // namespace treadle::engine
