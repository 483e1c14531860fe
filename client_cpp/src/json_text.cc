#include "src/json_text.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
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

bool IsWideInteger(std::string_view number) {
  int64_t with_sign = 0;
  uint64_t without_sign = 0;
  return number.size() > std::numeric_limits<int64_t>::digits10 &&
         number.find_first_of(".eE") == std::string_view::npos &&
         !absl::SimpleAtoi(number, &with_sign) && !absl::SimpleAtoi(number, &without_sign);
}

// Puts quotes around the integers beyond 64 bits, which parse() would round to doubles.
std::string QuoteWideIntegers(std::string_view text) {
  std::string quoted;
  size_t copied = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (text[at] == '\\') ++at;
    } else if (text[at] == '-' || absl::ascii_isdigit(text[at])) {
      const size_t end = std::min(text.find_first_not_of("0123456789+-.eE", at), text.size());
      if (const std::string_view number = text.substr(at, end - at); IsWideInteger(number)) {
        absl::StrAppend(&quoted, text.substr(copied, at - copied), "\"", number, "\"");
        copied = end;
      }
      at = end - 1;
    }
  }
  absl::StrAppend(&quoted, text.substr(copied));
  return quoted;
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
    return Json::parse(QuoteWideIntegers(text));
  } catch (const Json::exception& error) {
    return absl::DataLossError(
        absl::StrCat("cannot parse ", what, ": ", std::string_view(error.what()).substr(0, 300)));
  }
}

absl::Status CheckUtf8(std::string_view text, std::string_view what) {
  return Encode(text, what).status();
}

}  // namespace treadle::detail
