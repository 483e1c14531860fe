#include "server/daemon/variables.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/text/nearest.h"

namespace treadle::daemon {
namespace {

// A pod gets NAME_SERVICE_HOST, NAME_PORT=tcp://..., NAME_PORT_80_TCP_ADDR and the like for each
// service, and a service may well be named treadle.
bool DescribesService(std::string_view name, std::string_view value) {
  return absl::StrContains(name, "_SERVICE_") || absl::StrContains(name, "_TCP_") ||
         (absl::StrContains(name, "_PORT") && value.starts_with("tcp://"));
}

}  // namespace

absl::Status CheckVariables(std::vector<std::string> known) {
  known.insert(known.end(),
               {"TREADLE_ADDRESS", "TREADLE_TOKEN", "TREADLE_CA_FILE", "TREADLE_TRANSPORT"});
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto [name, value] =
        std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1)));
    if (!absl::StartsWithIgnoreCase(name, "TREADLE_") || DescribesService(name, value) ||
        std::ranges::find(known, name) != known.end()) {
      continue;
    }
    return absl::InvalidArgumentError(
        absl::StrCat("the variable ", absl::CHexEscape(name), " is no setting; the nearest is ",
                     text::Nearest(absl::AsciiStrToUpper(name), known, 1).front()));
  }
  return absl::OkStatus();
}

}  // namespace treadle::daemon
