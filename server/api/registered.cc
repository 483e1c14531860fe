#include "server/api/registered.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/text/nearest.h"
#include "server/wire/blob_refs.h"
#include "server/wire/launch.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

using nlohmann::json;

constexpr size_t kSuggestions = 3;

absl::Status CheckName(std::string_view name, const v1::GetServerInfoResponse& server) {
  if (std::ranges::find(server.functions(), name) != server.functions().end())
    return absl::OkStatus();
  name = name.substr(0, wire::kMaxNameBytes);
  const std::vector<std::string> nearest =
      text::Nearest(name, {server.functions().begin(), server.functions().end()}, kSuggestions);
  return absl::InvalidArgumentError(
      absl::StrCat("no function is registered as '", absl::Utf8SafeCHexEscape(name), "'; ",
                   nearest.empty() ? "the daemon has no --register" : "the nearest are ",
                   absl::StrJoin(nearest, ", ")));
}

void SetJson(v1::Payload& payload, const json& value) {
  payload.set_codec(v1::CODEC_JSON);
  payload.mutable_data()->set_text(value.dump());
}

// The function's; or the mapper's, combine's and reduce's, of which the last two may be empty.
std::vector<std::string> NamesOf(const v1::JobSpec& spec) {
  if (spec.has_call()) return {spec.call().name()};
  if (spec.has_map()) return {spec.map().name()};
  return {spec.map_reduce().mapper(), spec.map_reduce().combine(), spec.map_reduce().reduce()};
}

}  // namespace

absl::StatusOr<bool> ResolveNames(v1::JobSpec& spec, const v1::GetServerInfoResponse& server) {
  const std::vector<std::string> names = NamesOf(spec);
  if (std::ranges::all_of(names, &std::string::empty)) {
    if (!server.registered_only()) return false;
    return absl::PermissionDeniedError(
        "the daemon has --registered-only, so it runs functions only by name, and takes no code");
  }
  if (wire::FunctionOf(spec).has_data() || spec.options().has_retry_on() ||
      !spec.options().runtime().empty()) {
    return absl::InvalidArgumentError(
        "a job that names its functions takes no other, and no retry_on or runtime");
  }
  ABSL_RETURN_IF_ERROR(CheckName(names[0], server));
  for (size_t i = 1; i < names.size(); ++i) {
    const bool built_in = i == 1 && (names[i] == "add" || names[i] == "min" || names[i] == "max");
    if (names[i].empty() || built_in) continue;
    ABSL_RETURN_IF_ERROR(CheckName(names[i], server));
  }

  if (spec.has_call()) {
    SetJson(*spec.mutable_call()->mutable_function(), names);
    if (!spec.call().has_arguments())
      SetJson(*spec.mutable_call()->mutable_arguments(), json::array());
  } else {
    SetJson(spec.has_map() ? *spec.mutable_map()->mutable_function()
                           : *spec.mutable_map_reduce()->mutable_functions(),
            names);
  }
  spec.mutable_options()->set_runtime(wire::kRegisteredRuntime);
  if (spec.options().name().empty())
    spec.mutable_options()->set_name(names[0].substr(0, wire::kMaxNameBytes));
  return true;
}

absl::Status CheckJson(const v1::Payload& payload, const store::Blobs& blobs) {
  if (payload.codec() != v1::CODEC_JSON || !payload.bundle().empty() ||
      !payload.buffers().empty() || !payload.shared_blob_ids().empty()) {
    return absl::InvalidArgumentError("a registered function takes only JSON");
  }
  const v1::Data& data = payload.data();
  std::string text(data.has_text() ? data.text() : data.embedded());
  if (data.has_blob()) {
    ABSL_RETURN_IF_ERROR(wire::CheckLimit("a JSON payload", data.blob().size(), kMaxJsonBytes));
    ABSL_ASSIGN_OR_RETURN(const posix::Fd file, blobs.Open(data.blob().blob_id()));
    text.resize(data.blob().size());
    ABSL_RETURN_IF_ERROR(posix::ReadAt(file.get(), data.blob().offset(), text));
  }

  struct TooDeep {};
  // It keeps only the outermost value, so the check takes little memory.
  const auto visit = [](int depth, json::parse_event_t event, const json& /*value*/) {
    const bool opens =
        event == json::parse_event_t::array_start || event == json::parse_event_t::object_start;
    if (opens && depth >= kMaxJsonDepth) throw TooDeep();
    return depth == 0;
  };
  try {
    if (json::parse(text, visit).is_structured()) return absl::OkStatus();
    return absl::InvalidArgumentError("a JSON payload must be an array or an object");
  } catch (const TooDeep&) {
    return wire::CheckLimit("the JSON's nesting", kMaxJsonDepth + 1, kMaxJsonDepth, "levels");
  } catch (const json::exception& error) {
    return absl::InvalidArgumentError(
        absl::StrCat("a payload is not JSON: ",
                     absl::CHexEscape(std::string_view(error.what()).substr(0, 300))));
  }
}

}  // namespace treadle::api
