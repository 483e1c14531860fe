#include "src/submission.h"

#include <random>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "src/json_text.h"

namespace treadle::detail {
namespace {

// The daemon's limits on one payload.
constexpr size_t kMaxEmbeddedBytes = size_t{1} << 20;
constexpr size_t kMaxJsonBytes = size_t{16} << 20;
// A block is what a worker loads at once; a blob is what the client holds as text at once.
constexpr size_t kBlockBytes = size_t{128} << 10;
constexpr uint32_t kMaxBlockItems = 16'384;
constexpr size_t kBlobBytes = size_t{8} << 20;

absl::Status CheckSize(std::string_view what, uint64_t size, uint64_t limit) {
  if (size <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the size of ", what, " is past the limit of ", limit, " bytes"));
}

// Not from a generator in memory, whose state a forked process would repeat.
std::string RandomId() {
  std::random_device entropy;
  std::string id;
  for (int i = 0; i < 4; ++i) absl::StrAppend(&id, absl::Hex(entropy(), absl::kZeroPad8));
  return id;
}

absl::StatusOr<double> TimeoutSeconds(absl::Duration timeout, std::string_view what) {
  if (timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(absl::StrCat(what, " must be positive"));
  }
  return timeout == absl::InfiniteDuration() ? 0.0 : absl::ToDoubleSeconds(timeout);
}

// Appends an array of the items from `first` on, and returns how many it took: at least one.
absl::StatusOr<uint32_t> AppendBlock(const Json& items, size_t first, std::string& text) {
  const size_t start = text.size();
  uint32_t count = 0;
  while (first + count < items.size() && count < kMaxBlockItems &&
         text.size() - start < kBlockBytes) {
    const std::string what = absl::StrCat("item ", first + count);
    ABSL_ASSIGN_OR_RETURN(const std::string item, Encode(items[first + count], what, /*depth=*/1));
    const size_t with_item = text.size() - start + item.size() + 2;
    if (count > 0 && with_item > kMaxJsonBytes) break;
    ABSL_RETURN_IF_ERROR(CheckSize(what, with_item, kMaxJsonBytes));
    absl::StrAppend(&text, count == 0 ? "[" : ",", item);
    ++count;
  }
  text += ']';
  return count;
}

}  // namespace

absl::Status Submission::SetOptions(const JobOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckUtf8(options.name, "the job's name"));
  ABSL_RETURN_IF_ERROR(CheckUtf8(options.queue, "the queue's name"));
  ABSL_RETURN_IF_ERROR(CheckUtf8(options.request_id, "the request id"));
  ABSL_RETURN_IF_ERROR(CheckUtf8(options.seed, "the seed"));
  ABSL_ASSIGN_OR_RETURN(const double timeout, TimeoutSeconds(options.timeout, "timeout"));
  ABSL_ASSIGN_OR_RETURN(const double item_timeout,
                        TimeoutSeconds(options.item_timeout, "item_timeout"));
  if (options.max_errors && options.on_error == OnError::kFail) {
    return absl::InvalidArgumentError("max_errors needs OnError::kSkip or OnError::kReturn");
  }

  request_.mutable_submissions(0)->set_request_id(options.request_id.empty() ? RandomId()
                                                                             : options.request_id);
  v1::JobOptions& message = *spec().mutable_options();
  if (!options.meta.is_null()) {
    ABSL_ASSIGN_OR_RETURN(*message.mutable_meta_json(), Encode(options.meta, "meta"));
  }
  message.set_name(options.name);
  message.set_queue(options.queue);
  message.set_priority(options.priority);
  message.set_timeout_seconds(timeout);
  message.set_item_timeout_seconds(item_timeout);
  message.set_retries(options.retries);
  if (options.on_error == OnError::kSkip) message.set_on_error(v1::ON_ERROR_SKIP);
  if (options.on_error == OnError::kReturn) message.set_on_error(v1::ON_ERROR_RETURN);
  if (options.max_errors) message.set_max_errors(*options.max_errors);
  message.set_seed(options.seed);
  message.set_isolated(options.isolated);
  message.set_concurrency(options.concurrency);
  return absl::OkStatus();
}

absl::Status Submission::PackArguments(const Json& arguments, v1::Payload& payload) {
  ABSL_ASSIGN_OR_RETURN(std::string text, Encode(arguments, "the arguments"));
  if (!arguments.is_structured()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the arguments must be an array or an object, not a ", arguments.type_name()));
  }
  ABSL_RETURN_IF_ERROR(CheckSize("the arguments", text.size(), kMaxJsonBytes));
  payload.set_codec(v1::CODEC_JSON);
  if (text.size() <= kMaxEmbeddedBytes) {
    payload.mutable_data()->set_text(std::move(text));
    return absl::OkStatus();
  }
  v1::BlobRange& range = *payload.mutable_data()->mutable_blob();
  range.set_size(text.size());
  ABSL_ASSIGN_OR_RETURN(*range.mutable_blob_id(), Upload(text));
  return absl::OkStatus();
}

absl::Status Submission::PackItems(const Json& items, v1::Items& message) {
  if (!items.is_array()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the items must be an array, but their type is ", items.type_name()));
  }
  std::string held;
  int first_held = 0;
  for (size_t next = 0; next < items.size();) {
    const size_t offset = held.size();
    ABSL_ASSIGN_OR_RETURN(const uint32_t count, AppendBlock(items, next, held));
    next += count;
    v1::Items::Block& block = *message.add_blocks();
    block.set_count(count);
    block.mutable_list()->set_codec(v1::CODEC_JSON);
    v1::BlobRange& range = *block.mutable_list()->mutable_data()->mutable_blob();
    range.set_offset(offset);
    range.set_size(held.size() - offset);
    if (held.size() >= kBlobBytes) {
      ABSL_RETURN_IF_ERROR(Place(held, /*embed=*/false, message, first_held));
      held.clear();
      first_held = message.blocks_size();
    }
  }
  return Place(held, /*embed=*/held.size() <= kMaxEmbeddedBytes, message, first_held);
}

absl::StatusOr<std::string> Submission::Store() {
  v1::SubmitJobsResponse response;
  ABSL_RETURN_IF_ERROR(connection_.Call("SubmitJobs", request_, response, deadline_));
  if (response.job_ids().empty()) return absl::DataLossError("the daemon sent no job id");
  return response.job_ids(0);
}

absl::Status Submission::Place(std::string_view text, bool embed, v1::Items& message, int first) {
  std::string blob_id;
  if (!embed) {
    ABSL_ASSIGN_OR_RETURN(blob_id, Upload(text));
  }
  for (int i = first; i < message.blocks_size(); ++i) {
    v1::Data& data = *message.mutable_blocks(i)->mutable_list()->mutable_data();
    if (embed) {
      data.set_text(text.substr(data.blob().offset(), data.blob().size()));
    } else {
      data.mutable_blob()->set_blob_id(blob_id);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Submission::Upload(std::string_view bytes) {
  // The daemon would refuse the job too, but only after all of it had been uploaded.
  if (!max_input_bytes_) {
    ABSL_ASSIGN_OR_RETURN(const v1::GetServerInfoResponse server,
                          connection_.ServerInfo(deadline_));
    max_input_bytes_ = server.max_input_bytes();
  }
  uploaded_bytes_ += bytes.size();
  ABSL_RETURN_IF_ERROR(CheckSize("the job's input", uploaded_bytes_, *max_input_bytes_));
  return connection_.Upload(bytes, deadline_);
}

}  // namespace treadle::detail
