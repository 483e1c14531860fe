#include "server/api/validation.h"

#include <google/protobuf/text_format.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/store/test_store.h"

namespace treadle::api {
namespace {

constexpr std::string_view kFunction = "function { codec: CODEC_PICKLE data { embedded: 'f' } }";

class ValidationTest : public store::TestWithStore {
 protected:
  ValidationTest() { server.set_max_input_bytes(100); }

  // `source` and `rest` are in protobuf's text format.
  absl::StatusOr<store::NewJob> CheckMap(std::string_view source, std::string_view rest = "") {
    v1::SubmitJobsRequest::Submission submission;
    submission.set_request_id("r");
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
        absl::StrCat("map { ", kFunction, " source { ", source, " } } ", rest),
        submission.mutable_spec()));
    return CheckSubmission(submission, server, store->blobs());
  }

  absl::StatusOr<store::NewJob> CheckFile(const std::string& blob, int size) {
    return CheckMap(absl::StrCat("files { files { blob_id: '", blob, "' size: ", size, " } }"));
  }

  v1::GetServerInfoResponse server;
};

TEST_F(ValidationTest, AGoodJobIsMadeReadyForTheStore) {
  const store::NewJob job = CheckMap("range { count: 5 }", "options { meta_json: '[1]' }").value();
  EXPECT_EQ(job.kind, v1::JOB_KIND_MAP);
  EXPECT_EQ(job.total, 5);
  EXPECT_EQ(job.options.queue(), "default");
  EXPECT_EQ(job.meta, "[1]");
  EXPECT_EQ(job.options.meta_json(), "");
}

TEST_F(ValidationTest, OnlyAnEqualJobHasTheSameDigest) {
  const std::string digest = CheckMap("range { count: 5 }").value().digest;
  EXPECT_EQ(CheckMap("range { count: 5 }").value().digest, digest);
  EXPECT_NE(CheckMap("range { count: 6 }").value().digest, digest);
  EXPECT_NE(CheckMap("range { count: 5 }", "options { retries: 1 }").value().digest, digest);
}

TEST_F(ValidationTest, EachMistakeIsNamed) {
  for (const auto& [source, rest, complaint] : std::initializer_list<std::array<const char*, 3>>{
           {"", "", "no source"},
           {"range { start: 9223372036854775807 step: 1 count: 2 }", "", "64 bits"},
           {"files { files { path: 'relative' } }", "", "absolute"},
           {"range {}", "options { timeout_seconds: nan }", "timeout"},
           {"range {}", "options { meta_json: '{' }", "not JSON"},
           {"range {}", "options { queue: 'a\\nb' }", "control character"},
           {"range {}", "options { runtime: 'gpu' }", "no runtime 'gpu'"},
           {"range {}", "share { partitions: 2 }", "only a MapReduce"},
       }) {
    const absl::Status status = CheckMap(source, rest).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status) && absl::StrContains(status.message(), complaint))
        << complaint << ": " << status;
  }
}

TEST_F(ValidationTest, AnUploadedFileMustBeWholeAndWithinTheLimit) {
  const std::string blob = Upload(std::string(100, 'x'));
  EXPECT_EQ(CheckFile(blob, 99).value().blobs, std::vector{blob});
  EXPECT_TRUE(absl::IsResourceExhausted(CheckFile(blob, 100).status()));  // With the function.
  EXPECT_TRUE(absl::IsInvalidArgument(CheckFile(blob, 101).status()));
  EXPECT_TRUE(absl::IsNotFound(CheckFile("unknown", 1).status()));
}

}  // namespace
}  // namespace treadle::api
