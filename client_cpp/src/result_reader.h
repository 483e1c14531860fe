// Reads a job's result in order, batch by batch, across outages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "src/connection.h"
#include "treadle/job.h"

namespace treadle::detail {

// For one thread at a time.
class ResultReader {
 public:
  struct Batch {
    uint64_t position = 0;
    // A map's values, a MapReduce's pairs, or a call's one value. Empty for a skipped item; one
    // null with `failure`.
    Json::array_t values;
    std::optional<v1::Failure> failure;
  };

  // `connection` must outlive this.
  ResultReader(const Connection& connection, const std::string& job_id)
      : connection_(connection), feed_(connection, "ReadResult", request_) {
    request_.set_job_id(job_id);
  }

  // Returns nothing at the end, when the job is final. It can be called again after an error.
  absl::StatusOr<std::optional<Batch>> Next(absl::Time deadline);

  // The job as of the last Next().
  const v1::Job& job() const { return response_.job(); }
  // When this changes, the job has started afresh, and the batches before are void.
  uint64_t generation() const { return request_.generation(); }

 private:
  void MarkRead();
  absl::StatusOr<Json::array_t> Unpack(const v1::Payload& payload, absl::Time deadline);

  const Connection& connection_;
  v1::ReadResultRequest request_;  // Names the first batch that Next() has not returned.
  Feed feed_;
  v1::ReadResultResponse response_;
  int next_batch_ = 0;
  bool has_downloaded_ = false;
  std::string downloaded_;  // Of that batch's blob.
  std::optional<uint64_t> generation_missing_a_blob_;
};

}  // namespace treadle::detail
