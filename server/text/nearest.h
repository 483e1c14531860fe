// Suggestions for a name that was misspelt.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace treadle::text {

// Up to `count` of `known`, by edit distance from `name`, nearest first.
std::vector<std::string> Nearest(std::string_view name, std::vector<std::string> known,
                                 size_t count);

}  // namespace treadle::text
