// JSON to and from text, with statuses in place of exceptions. `what` names a value in errors.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "treadle/job.h"

namespace treadle::detail {

// `depth` is how many arrays will enclose the text.
absl::StatusOr<std::string> Encode(const Json& value, std::string_view what, int depth = 0);
absl::StatusOr<Json> Decode(std::string_view text, std::string_view what);

// A message cannot carry a string that is not UTF-8.
absl::Status CheckUtf8(std::string_view text, std::string_view what);

}  // namespace treadle::detail
