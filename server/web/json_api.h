// The methods of JobService that api::Role::kDashboard may call, in Protocol Buffers' JSON.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/api/backend.h"

namespace treadle::web {

// Blocks until the call is answered. An empty `request` stands for "{}". A stream gives only the
// response that it has now, which may be empty.
absl::StatusOr<std::string> CallJson(api::Backend& backend, std::string_view method,
                                     std::string_view request);

}  // namespace treadle::web
