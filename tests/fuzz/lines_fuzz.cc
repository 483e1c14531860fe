// Splitting agrees with a byte-by-byte model, and counting in pieces agrees with splitting.
#include <algorithm>

#include "absl/log/check.h"
#include "server/engine/sources/line_breaks.h"
#include "tests/fuzz/input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Input input(data, size);
  const size_t piece = 1 + input.Below(9);
  const std::string text = input.Rest();

  std::vector<std::string> model(1);
  char previous = 0;
  for (const char byte : text) {
    if (byte != '\r' && byte != '\n') model.back() += byte;
    if (byte == '\r' || (byte == '\n' && previous != '\r')) model.emplace_back();
    previous = byte;
  }
  size_t breaks = 0;
  for (size_t at = 0; at < text.size(); at += piece) {
    const std::string_view part = std::string_view(text).substr(at, piece);
    breaks += treadle::engine::CountBreaks(part, text[at + part.size()]).count;
  }
  CHECK(breaks == model.size() - 1);
  if (model.back().empty()) model.pop_back();
  CHECK(std::ranges::equal(treadle::engine::SplitLines(text), model));
  return 0;
}
