#pragma once

#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace treadle::web {

// How users see an enum's value: "io_wait" for WORKER_STATE_IO_WAIT.
inline std::string ShortName(std::string_view name, std::string_view prefix) {
  return absl::AsciiStrToLower(absl::StripPrefix(name, prefix));
}

}  // namespace treadle::web
