// Counting and splitting lines agree with a byte-by-byte model.
#include <algorithm>
#include <vector>

#include "absl/log/check.h"
#include "server/engine/sources/line_breaks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  std::vector<std::string> model(1);
  char previous = 0;
  for (const char byte : text) {
    if (byte != '\r' && byte != '\n') model.back() += byte;
    if (byte == '\r' || (byte == '\n' && previous != '\r')) model.emplace_back();
    previous = byte;
  }
  if (model.back().empty()) model.pop_back();
  const auto is_blank = [](const std::string& line) {
    return line.find_first_not_of(" ,") == std::string::npos;
  };
  const treadle::engine::LineCount count = treadle::engine::CountLines(text, " ,");
  CHECK(count.all == model.size());
  CHECK(treadle::engine::CountLines(text) == model.size());
  CHECK(std::cmp_equal(count.blank, std::ranges::count_if(model, is_blank)));
  CHECK(std::ranges::equal(treadle::engine::SplitLines(text), model));
  return 0;
}
