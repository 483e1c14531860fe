#include "server/engine/sources/line_breaks.h"

#include <algorithm>

namespace treadle::engine {
namespace {

constexpr size_t kNone = std::string_view::npos;

// Calls `visit(where, past)` for each line break. Searching for the two bytes apart lets memchr do
// the work, and costs a file without any '\r' one extra pass.
template <typename Visit>
void ForEachBreak(std::string_view text, const Visit& visit) {
  size_t feed = text.find('\n');
  size_t carriage = text.find('\r');
  while (feed != kNone || carriage != kNone) {
    const size_t where = std::min(feed, carriage);
    const size_t past = where + (where == carriage && feed == where + 1 ? 2 : 1);
    visit(where, past);
    if (feed < past) feed = text.find('\n', past);
    if (carriage < past) carriage = text.find('\r', past);
  }
}

}  // namespace

Breaks CountBreaks(std::string_view text, char next) {
  // That break ends in the next piece, where its '\n' will count for it.
  if (text.ends_with('\r') && next == '\n') text.remove_suffix(1);
  Breaks breaks;
  ForEachBreak(text, [&](size_t /*where*/, size_t past) { breaks = {breaks.count + 1, past}; });
  return breaks;
}

std::vector<std::string_view> SplitLines(std::string_view text) {
  std::vector<std::string_view> lines;
  size_t start = 0;
  ForEachBreak(text, [&](size_t where, size_t past) {
    lines.push_back(text.substr(start, where - start));
    start = past;
  });
  if (start < text.size()) lines.push_back(text.substr(start));
  return lines;
}

}  // namespace treadle::engine
