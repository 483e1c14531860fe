// Whatever a client or a flag says is accepted in a sound form, or refused.
#include "absl/log/check.h"
#include "server/api/access.h"
#include "server/api/validation.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using treadle::api::Address;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (const auto id = treadle::store::PublicId::Parse(text)) {
    CHECK(id->ToString() == text);
  }
  if (const auto address = Address::Parse(text); address.ok()) {
    CHECK(Address::Parse(address->ToString())->ToString() == address->ToString());
  }

  static treadle::store::FileSystem files;
  static const treadle::store::Blobs kNoBlobs("/nonexistent", "/nonexistent", files);
  treadle::v1::GetServerInfoResponse server;
  server.set_max_input_bytes(64);
  server.add_functions("f");
  treadle::v1::SubmitJobsRequest::Submission submission;
  if (!submission.ParseFromString(text)) return 0;
  if (const auto job = treadle::api::CheckSubmission(submission, server, kNoBlobs); job.ok()) {
    CHECK(!job->options.queue().empty() && job->blobs.empty());
    CHECK(treadle::v1::JobSpec().ParseFromString(job->work));
  }
  return 0;
}
