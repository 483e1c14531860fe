// Builds a job's messages, uploading what they cannot hold, and has the daemon store it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "src/connection.h"
#include "treadle/client.h"

namespace treadle::detail {

// One job in the making. Its options come first, so that a bad one costs no upload.
class Submission {
 public:
  // `connection` must outlive this.
  Submission(const Connection& connection, absl::Time deadline)
      : connection_(connection), deadline_(deadline) {
    request_.add_submissions();
  }

  v1::JobSpec& spec() { return *request_.mutable_submissions(0)->mutable_spec(); }

  absl::Status SetOptions(const JobOptions& options);
  absl::Status PackArguments(const Json& arguments, v1::Payload& payload);
  absl::Status PackItems(const Json& items, v1::Items& message);
  // Returns the job's id.
  absl::StatusOr<std::string> Store();

 private:
  // Gives the blocks from `first` on their data. They lie end to end in `text`, and so far have
  // only their ranges.
  absl::Status Place(std::string_view text, bool embed, v1::Items& message, int first);
  absl::StatusOr<std::string> Upload(std::string_view bytes);

  const Connection& connection_;
  const absl::Time deadline_;
  v1::SubmitJobsRequest request_;
  uint64_t uploaded_bytes_ = 0;
  std::optional<uint64_t> max_input_bytes_;
};

}  // namespace treadle::detail
