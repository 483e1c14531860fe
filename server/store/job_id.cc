#include "server/store/job_id.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace treadle::store {

std::optional<PublicId> PublicId::Parse(std::string_view text) {
  const auto is_digit = [](char it) { return absl::ascii_isdigit(it) || (it >= 'a' && it <= 'f'); };
  if (text.size() < 10 || !std::ranges::all_of(text.substr(0, 8), is_digit) || text[8] != '-' ||
      (text[9] == '0' && text.size() > 10)) {
    return std::nullopt;
  }
  PublicId id;
  std::from_chars(text.begin(), text.begin() + 8, id.nonce, 16);
  const auto [end, error] = std::from_chars(text.begin() + 9, text.end(), id.job);
  return end == text.end() && error == std::errc() ? std::optional(id) : std::nullopt;
}

std::string PublicId::ToString() const {
  return absl::StrCat(absl::Hex(nonce, absl::kZeroPad8), "-", job);
}

}  // namespace treadle::store
