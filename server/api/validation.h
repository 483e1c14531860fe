// Checks what clients send, before anything is stored. Errors are INVALID_ARGUMENT, or
// RESOURCE_EXHAUSTED for what is well formed but past a limit.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/store/blobs.h"
#include "server/store/writer.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

// The queue that `name` stands for.
absl::StatusOr<std::string> CheckQueue(std::string_view name);
absl::Status CheckRange(const v1::BlobRange& range, const store::Blobs& blobs);

absl::StatusOr<store::NewJob> CheckSubmission(const v1::SubmitJobsRequest::Submission& submission,
                                              const v1::GetServerInfoResponse& server,
                                              const store::Blobs& blobs,
                                              bool allows_client_python = false);

}  // namespace treadle::api
