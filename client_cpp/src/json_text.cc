#include "src/json_text.h"

#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace treadle::detail {
namespace {

constexpr int kMaxDepth = 64;

// Finds what dump() would silently write as something else, or overflow the stack on.
absl::Status Check(const Json& value, std::string_view what, int depth) {
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    return absl::InvalidArgumentError(
        absl::StrCat("NaN or an infinity in ", what, ": JSON has neither"));
  }
  if (value.is_binary() || value.is_discarded()) {
    return absl::InvalidArgumentError(
        absl::StrCat("a ", value.type_name(), " value in ", what, ": JSON has none"));
  }
  if (!value.is_structured()) return absl::OkStatus();
  if (depth >= kMaxDepth) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the nesting of ", what, " is past the limit of ", kMaxDepth, " levels"));
  }
  for (const Json& element : value) ABSL_RETURN_IF_ERROR(Check(element, what, depth + 1));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> Encode(const Json& value, std::string_view what, int depth) {
  ABSL_RETURN_IF_ERROR(Check(value, what, depth));
  try {
    return value.dump();
  } catch (const Json::type_error&) {
    return absl::InvalidArgumentError(absl::StrCat("invalid UTF-8 in ", what));
  }
}

absl::StatusOr<Json> Decode(std::string_view text, std::string_view what) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    return absl::DataLossError(
        absl::StrCat("cannot parse ", what, ": ", std::string_view(error.what()).substr(0, 300)));
  }
}

absl::Status CheckUtf8(std::string_view text, std::string_view what) {
  return Encode(text, what).status();
}

}  // namespace treadle::detail
