#include "server/engine/sources/line_breaks.h"

#include <algorithm>
#include <array>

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

}  // namespace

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
  ForEachLine(text, [&](std::string_view line) { lines.push_back(line); });
  return lines;
}

}  // namespace treadle::engine
