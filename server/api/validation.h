// Checks what clients send, before anything is stored. Errors are INVALID_ARGUMENT, or
// RESOURCE_EXHAUSTED for what is well formed but past a limit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/coordinator/result_queues.h"
#include "server/store/blobs.h"
#include "server/store/writer.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

inline constexpr int kMaxMessageBytes = 16 << 20;
inline constexpr size_t kMaxEmbeddedBytes = size_t{1} << 20;
// Of each call's arguments in a series. They are in a row that is rewritten as the job goes on.
inline constexpr size_t kMaxSeriesBytes = 1024;
inline constexpr size_t kMaxMetaBytes = size_t{64} << 10;
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr size_t kMaxJobsPerRequest = 10'000;

absl::Status CheckLimit(std::string_view what, uint64_t size, uint64_t limit,
                        std::string_view unit = "bytes");
absl::Status CheckSeconds(std::string_view what, double seconds);
// The queue that `name` stands for.
absl::StatusOr<std::string> CheckQueue(std::string_view name);
absl::Status CheckSettlement(const v1::SettleDeliveriesRequest& request);
absl::Status CheckRange(const v1::BlobRange& range, const store::Blobs& blobs);

absl::StatusOr<store::NewJob> CheckSubmission(const v1::SubmitJobsRequest::Submission& submission,
                                              const v1::GetServerInfoResponse& server,
                                              const store::Blobs& blobs);

// All but its `reply`.
absl::StatusOr<coordinator::Take> CheckTake(const v1::TakeResultsRequest& request,
                                            uint64_t consumer);

inline absl::Status UnfinishedUploadError() {
  return absl::InvalidArgumentError("the upload ended before its last part");
}

}  // namespace treadle::api
