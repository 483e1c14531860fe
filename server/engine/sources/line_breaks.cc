#include "server/engine/sources/line_breaks.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace treadle::engine {
namespace {

// Searching for the two bytes apart lets memchr do the work, and costs a file without any '\r' one
// extra pass.
template <typename Visit>
void ForEachLine(std::string_view text, const Visit& visit) {
  size_t feed = text.find('\n');
  size_t carriage = text.find('\r');
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min({feed, carriage, text.size()});
    visit(text.substr(start, end - start));
    start = end + (end == carriage && feed == end + 1 ? 2 : 1);
    if (feed < start) feed = text.find('\n', start);
    if (carriage < start) carriage = text.find('\r', start);
  }
}

// Sixteen bytes that the compiler treats with one instruction, on any processor that has such.
using Lanes = uint8_t __attribute__((vector_size(16)));

Lanes LoadLanes(const char* bytes) {
  Lanes lanes;
  std::memcpy(&lanes, bytes, sizeof(lanes));
  return lanes;
}

}  // namespace

size_t CountLines(std::string_view text) {
  if (text.empty()) return 0;
  // The last byte ends a line whatever it is. Each of the others has a next one to look at.
  const size_t last = text.size() - 1;
  size_t lines = 1;
  size_t at = 0;
  while (last - at >= sizeof(Lanes)) {
    Lanes endings{};
    // No lane may count past what a byte holds.
    const size_t steps = std::min<size_t>((last - at) / sizeof(Lanes), UINT8_MAX);
    for (size_t step = 0; step < steps; ++step, at += sizeof(Lanes)) {
      const Lanes here = LoadLanes(&text[at]);
      const Lanes next = LoadLanes(&text[at + 1]);
      // A comparison that holds gives -1.
      endings -= (here == '\n') | ((here == '\r') & (next != '\n'));
    }
    for (size_t lane = 0; lane < sizeof(Lanes); ++lane) lines += endings[lane];
  }
  for (; at < last; ++at) {
    lines += text[at] == '\n' || (text[at] == '\r' && text[at + 1] != '\n') ? 1 : 0;
  }
  return lines;
}

LineCount CountLines(std::string_view text, std::string_view filler) {
  std::array<bool, 256> fills{};
  for (const unsigned char byte : filler) fills.at(byte) = true;
  LineCount count;
  ForEachLine(text, [&](std::string_view line) {
    ++count.all;
    count.blank += std::ranges::all_of(line, [&](unsigned char it) { return fills[it]; }) ? 1 : 0;
  });
  return count;
}

std::vector<std::string_view> SplitLines(std::string_view text) {
  std::vector<std::string_view> lines;
  lines.reserve(CountLines(text));
  ForEachLine(text, [&](std::string_view line) { lines.push_back(line); });
  return lines;
}

}  // namespace treadle::engine
