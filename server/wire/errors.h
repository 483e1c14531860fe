// Errors that programs tell apart. Each carries a v1::ErrorDetail, which every transport passes on.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "treadle/v1/error.pb.h"

namespace treadle::wire {

absl::Status NoSuchJobError(std::string_view id);
// For a job that was there a moment ago.
absl::Status JobExpiredError();
absl::Status NoSuchBlobError(std::string_view id);
// The answer to whatever comes while the daemon stops.
absl::Status StoppingError();
absl::Status ConnectionRefusedError();

// Its reason is unspecified for any other status.
v1::ErrorDetail DetailOf(const absl::Status& status);
bool IsStopping(const absl::Status& status);

}  // namespace treadle::wire
