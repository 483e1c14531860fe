// Finds lines in UTF-8. A line ends at "\n", "\r\n" or "\r", as in Python's text files.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace treadle::engine {

struct LineCount {
  size_t all = 0;
  size_t blank = 0;
};

// The last line needs no ending.
size_t CountLines(std::string_view text);
// A line is blank if it has no bytes but those of `filler`.
LineCount CountLines(std::string_view text, std::string_view filler);
bool IsAscii(std::string_view text);
// Without their endings.
std::vector<std::string_view> SplitLines(std::string_view text);

}  // namespace treadle::engine
