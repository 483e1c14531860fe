#include "server/api/methods.h"

#include "server/store/test_store.h"

namespace treadle::api {
namespace {

// A backend whose coordinator has not started. It serves the calls that only read the store.
class MethodsTest : public store::TestWithStore {
 protected:
  absl::StatusOr<std::unique_ptr<Call>> Start(std::string_view method, Role role = Role::kClient) {
    return StartCall(method, {.backend = backend, .role = role, .wake = [] {}});
  }

  activity::Recorder recorder{1, 100};
  activity::JobStats stats{recorder.start()};
  supervisor::Supervisor supervisor{{}, nullptr, recorder};
  coordinator::Coordinator coordinator{{}, *store, supervisor, stats};
  Backend backend{*store, coordinator, recorder, stats, {}};
};

TEST_F(MethodsTest, EveryMethodOfTheServiceHasAHandler) {
  const auto& service = JobServiceDescriptor();
  ASSERT_GT(service.method_count(), 0);
  for (int i = 0; i < service.method_count(); ++i) {
    EXPECT_TRUE(Start(service.method(i)->name()).ok()) << service.method(i)->name();
  }
  EXPECT_TRUE(absl::IsUnimplemented(Start("Unknown").status()));
}

TEST_F(MethodsTest, TheDashboardRunsNoCodeAndGetsNoResult) {
  std::set<std::string_view> allowed;
  const auto& service = JobServiceDescriptor();
  for (int i = 0; i < service.method_count(); ++i) {
    const std::string_view name = service.method(i)->name();
    if (Start(name, Role::kDashboard).ok()) allowed.insert(name);
  }
  EXPECT_EQ(allowed,
            (std::set<std::string_view>{"CancelJob", "ExplainJob", "GetActivity", "GetJob",
                                        "GetLoad", "GetServerInfo", "ListJobs", "ReadLog"}));
}

TEST_F(MethodsTest, ADownloadComesInBoundedResponsesAndTakesOneRequest) {
  const std::string bytes = std::string(kResponseTarget, 'x') + "end";
  v1::DownloadBlobRequest request;
  request.mutable_range()->set_blob_id(Upload(bytes));
  request.set_whole(true);
  const auto decode = [&](google::protobuf::Message& it) {
    it.CopyFrom(request);
    return absl::OkStatus();
  };
  std::vector<std::string> parts;
  const auto encode = [&](google::protobuf::Message& it) {
    parts.push_back(google::protobuf::DownCastMessage<v1::DownloadBlobResponse>(it).data());
  };

  const std::unique_ptr<Call> call = Start("DownloadBlob").value();
  EXPECT_EQ(call->Poll(encode).value().then, Flow::Then::kWait);
  ASSERT_TRUE(call->Receive(decode).ok());
  EXPECT_TRUE(absl::IsFailedPrecondition(call->Receive(decode)));
  EXPECT_EQ(call->Poll(encode).value().then, Flow::Then::kPollAgain);
  EXPECT_EQ(call->Poll(encode).value().then, Flow::Then::kEnd);
  ASSERT_EQ(parts.size(), 2);
  EXPECT_TRUE(parts[0] + parts[1] == bytes);
}

TEST_F(MethodsTest, ACallThatEndsBeforeItsRequestIsAnError) {
  for (const std::string_view method : {"GetJob", "UploadBlob"}) {
    const std::unique_ptr<Call> call = Start(method).value();
    call->CloseRequests();
    EXPECT_TRUE(absl::IsInvalidArgument(call->Poll([](auto&) {}).status())) << method;
  }
}

}  // namespace
}  // namespace treadle::api
