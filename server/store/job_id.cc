#include "server/store/job_id.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace treadle::store {

std::optional<PublicId> PublicId::Parse(std::string_view text) {
  PublicId id;
  if (text.size() > 9 && absl::SimpleHexAtoi(text.substr(0, 8), &id.nonce) &&
      absl::SimpleAtoi(text.substr(9), &id.job) && id.ToString() == text) {
    return id;
  }
  return std::nullopt;
}

std::string PublicId::ToString() const {
  return absl::StrCat(absl::Hex(nonce, absl::kZeroPad8), "-", job);
}

}  // namespace treadle::store
