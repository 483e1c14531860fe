#pragma once

#include <map>
#include <string>
#include <string_view>

namespace treadle::web {

// The files of assets/, by name.
std::map<std::string, std::string_view> Assets();

}  // namespace treadle::web
