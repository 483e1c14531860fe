// The limits on what clients send, and the errors for a request that breaks a rule.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace treadle::wire {

inline constexpr int kMaxMessageBytes = 16 << 20;
inline constexpr size_t kMaxEmbeddedBytes = size_t{1} << 20;
// Of each call's arguments in a series. They are in a row that is rewritten as the job goes on.
inline constexpr size_t kMaxSeriesBytes = 1024;
inline constexpr size_t kMaxMetaBytes = size_t{64} << 10;
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr size_t kMaxJobsPerRequest = 10'000;

inline absl::Status CheckArgument(bool condition, std::string_view otherwise) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(otherwise);
}

inline absl::Status CheckLimit(std::string_view what, uint64_t size, uint64_t limit,
                               std::string_view unit = "bytes") {
  if (size <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(what, " is past the limit of ", limit, " ", unit));
}

inline absl::Status CheckSeconds(std::string_view what, double seconds) {
  if (seconds >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " must be a number of seconds, not ", seconds));
}

}  // namespace treadle::wire
