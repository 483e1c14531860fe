#include "server/web/json_api.h"

#include <google/protobuf/json/json.h>

#include <memory>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/api/methods.h"
#include "server/concurrent/channel.h"

namespace treadle::web {
namespace {

namespace json = google::protobuf::json;
using google::protobuf::Message;

absl::Status Parse(std::string_view text, Message& request) {
  const absl::Status parsed = json::JsonStringToMessage(text.empty() ? "{}" : text, &request);
  if (parsed.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the request is malformed: ", parsed.message()));
}

absl::StatusOr<std::string> Print(Message& response) {
  // Pickles are of no use to a browser, and hold more of the job's data than it shows.
  if (auto* status = google::protobuf::DynamicCastMessage<v1::GetJobResponse>(&response);
      status != nullptr && status->job().has_failure()) {
    status->mutable_job()->mutable_failure()->clear_exception();
    status->mutable_job()->mutable_failure()->clear_item();
  }
  json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  // Their names would be most of a page of spans.
  options.always_print_enums_as_ints =
      response.GetDescriptor() == v1::GetActivityResponse::descriptor();
  std::string printed;
  ABSL_RETURN_IF_ERROR(json::MessageToJsonString(response, &printed, options));
  return printed;
}

}  // namespace

absl::StatusOr<std::string> CallJson(api::Backend& backend, std::string_view method,
                                     std::string_view request) {
  const auto woken = std::make_shared<concurrent::Channel<std::monostate>>(1);
  const auto call = api::StartCall(
      method,
      {.backend = backend, .role = api::Role::kDashboard, .wake = [woken] { woken->TrySend({}); }});
  if (!call.ok()) {
    return absl::NotFoundError(
        absl::StrCat("HTTP offers no method '", absl::CHexEscape(method.substr(0, 64)), "'"));
  }
  ABSL_RETURN_IF_ERROR((*call)->Receive([&](Message& it) { return Parse(request, it); }));

  const auto& descriptor = *api::JobServiceDescriptor().FindMethodByName(method);
  const std::unique_ptr<Message> response(google::protobuf::MessageFactory::generated_factory()
                                              ->GetPrototype(descriptor.output_type())
                                              ->New());
  const auto keep = [&](Message& it) { it.GetReflection()->Swap(&it, response.get()); };
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const api::Flow flow, (*call)->Poll(keep));
    if (flow.send || descriptor.server_streaming()) return Print(*response);
    woken->Receive();
  }
}

}  // namespace treadle::web
