// Checks the jobs that name registered functions, and bring only JSON.
#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "server/store/blobs.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

inline constexpr size_t kMaxJsonBytes = size_t{16} << 20;
inline constexpr int kMaxJsonDepth = 64;

// Returns whether the job is one of these, and if so makes it fit for an engine: its function's
// payload is then the names, in JSON. Refuses any other job if the server is for these only.
absl::StatusOr<bool> ResolveNames(v1::JobSpec& spec, const v1::GetServerInfoResponse& server);

// Accepts only an array or an object. Its blob's range must have been checked.
absl::Status CheckJson(const v1::Payload& payload, const store::Blobs& blobs);

}  // namespace treadle::api
