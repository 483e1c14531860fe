// The part of treadle.v1.JobService that the dashboard needs, in Protocol Buffers' JSON. It can
// look and cancel, but not run code.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/api/backend.h"

namespace treadle::web {

// Blocks until the call is answered. An empty `request` stands for "{}".
absl::StatusOr<std::string> CallJson(api::Backend& backend, std::string_view method,
                                     std::string_view request);

}  // namespace treadle::web
