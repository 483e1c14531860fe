#include "server/api/methods.h"

#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/api/handlers/handlers.h"
#include "server/api/handlers/unary.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

struct Method {
  Role least_role;
  std::function<StartsCall> start;
};

// To add a method: declare it in service.proto, write its handler, and give it a row here.
const std::map<std::string_view, Method>& Methods() {
  static const auto& methods = *new std::map<std::string_view, Method>{
      {"GetServerInfo", {Role::kDashboard, Unary(GetServerInfo)}},
      {"SubmitJobs", {Role::kClient, Unary(SubmitJobs)}},
      {"OpenSession", {Role::kClient, OpenSession}},
      {"OpenStream", {Role::kClient, OpenStream}},
      {"GetJob", {Role::kDashboard, Unary(GetJob)}},
      {"ListJobs", {Role::kDashboard, Unary(ListJobs)}},
      {"WatchJobs", {Role::kClient, WatchJobs}},
      {"CancelJob", {Role::kDashboard, Unary(CancelJob)}},
      {"RetryJob", {Role::kClient, Unary(RetryJob)}},
      {"ReadResult", {Role::kClient, ReadResult}},
      {"ReadErrors", {Role::kClient, ReadErrors}},
      {"ReadLog", {Role::kDashboard, ReadLog}},
      {"UploadBlob", {Role::kClient, UploadBlob}},
      {"DownloadBlob", {Role::kClient, DownloadBlob}},
      {"FindFiles", {Role::kClient, Unary(FindFiles)}},
      {"TakeResults", {Role::kClient, TakeResults}},
      {"SettleDeliveries", {Role::kClient, Unary(SettleDeliveries)}},
      {"MarkRead", {Role::kClient, Unary(MarkRead)}},
      {"AckJob", {Role::kClient, Unary(AckJob)}},
      {"NackJob", {Role::kClient, Unary(NackJob)}},
      {"SetQueuePaused", {Role::kClient, Unary(SetQueuePaused)}},
      {"GetActivity", {Role::kDashboard, Unary(GetActivity)}},
      {"ExplainJob", {Role::kDashboard, Unary(ExplainJob)}},
      {"GetLoad", {Role::kDashboard, Unary(GetLoad)}},
  };
  return methods;
}

}  // namespace

const google::protobuf::ServiceDescriptor& JobServiceDescriptor() {
  return *v1::GetJobRequest::descriptor()->file()->FindServiceByName("JobService");
}

absl::StatusOr<std::unique_ptr<Call>> StartCall(std::string_view method, CallContext context) {
  const auto found = Methods().find(method);
  if (found == Methods().end()) {
    return absl::UnimplementedError(absl::StrCat(
        "there is no method '", absl::CHexEscape(method.substr(0, wire::kMaxNameBytes)), "'"));
  }
  if (context.role < found->second.least_role) {
    return absl::PermissionDeniedError(absl::StrCat("the caller's role may not call ", method));
  }
  return found->second.start(std::move(context));
}

}  // namespace treadle::api
