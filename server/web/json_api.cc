#include "server/web/json_api.h"

#include <google/protobuf/json/json.h>

#include <map>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/api/feeds.h"

namespace treadle::web {
namespace {

namespace json = google::protobuf::json;

template <typename Request, typename Response>
absl::Status Serve(api::Backend& backend, const Request& request, Response& response) {
  return backend.ServeNow(request, response);
}

// All that is there now.
absl::Status Serve(api::Backend& backend, const v1::ReadLogRequest& request,
                   v1::ReadLogResponse& response) {
  const api::FeedContext context{
      .store = backend.store(), .hub = backend.coordinator().hub(), .wake = [] {}};
  return api::MakeFeed(request, context)->Next(response).status();
}

template <typename Request, typename Response>
absl::StatusOr<std::string> Call(api::Backend& backend, std::string_view text) {
  Request request;
  if (const absl::Status parsed = json::JsonStringToMessage(text, &request); !parsed.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("the request is malformed: ", parsed.message()));
  }
  Response response;
  ABSL_RETURN_IF_ERROR(Serve(backend, request, response));
  if constexpr (std::is_same_v<Response, v1::GetJobResponse>) {
    // Pickles are of no use to a browser, and hold more of the job's data than it shows.
    if (v1::Job& job = *response.mutable_job(); job.has_failure()) {
      job.mutable_failure()->clear_exception();
      job.mutable_failure()->clear_item();
    }
  }
  json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  // Their names would be most of a page of spans.
  options.always_print_enums_as_ints = std::is_same_v<Response, v1::GetActivityResponse>;
  std::string printed;
  ABSL_RETURN_IF_ERROR(json::MessageToJsonString(response, &printed, options));
  return printed;
}

#define TREADLE_METHOD(Name) {#Name, Call<v1::Name##Request, v1::Name##Response>}

}  // namespace

absl::StatusOr<std::string> CallJson(api::Backend& backend, std::string_view method,
                                     std::string_view request) {
  using Method = absl::StatusOr<std::string> (*)(api::Backend&, std::string_view);
  const std::map<std::string_view, Method> methods{
      TREADLE_METHOD(GetServerInfo), TREADLE_METHOD(ListJobs), TREADLE_METHOD(GetJob),
      TREADLE_METHOD(CancelJob),     TREADLE_METHOD(ReadLog),  TREADLE_METHOD(GetActivity),
      TREADLE_METHOD(ExplainJob),    TREADLE_METHOD(GetLoad)};
  const auto found = methods.find(method);
  if (found == methods.end()) {
    return absl::NotFoundError(
        absl::StrCat("HTTP offers no method '", absl::CHexEscape(method.substr(0, 64)), "'"));
  }
  return found->second(backend, request.empty() ? "{}" : request);
}

}  // namespace treadle::web
