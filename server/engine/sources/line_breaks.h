// Finds lines in UTF-8. A line ends at "\n", "\r\n" or "\r", as in Python's text files.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace treadle::engine {

struct Breaks {
  size_t count = 0;
  size_t last_end = 0;  // Just past the last one.
};

// The line breaks that end inside `text`, a piece of a file. `next` is the byte that follows the
// piece, or anything but '\n' if none does.
Breaks CountBreaks(std::string_view text, char next);

// The lines of `text`, without their endings. The last needs none.
std::vector<std::string_view> SplitLines(std::string_view text);

}  // namespace treadle::engine
