#include "src/result_reader.h"

#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "src/json_text.h"

namespace treadle::detail {

absl::StatusOr<std::optional<ResultReader::Batch>> ResultReader::Next(absl::Time deadline) {
  while (true) {
    if (next_batch_ == response_.batches_size()) {
      v1::ReadResultResponse response;
      ABSL_ASSIGN_OR_RETURN(const bool more, feed_.Next(response, deadline));
      if (!more) {
        MarkRead();
        return std::nullopt;
      }
      response_ = std::move(response);
      next_batch_ = 0;
      downloaded_.clear();
      if (response_.generation() != generation()) request_.set_position(0);
      request_.set_generation(response_.generation());
      continue;
    }

    const v1::ResultBatch& message = response_.batches(next_batch_);
    Batch batch{.position = message.position()};
    if (message.has_failure()) {
      batch.failure = message.failure();
      batch.values.emplace_back();
    } else if (message.has_payload()) {
      absl::StatusOr<Json::array_t> values = Unpack(message.payload(), deadline);
      if (absl::IsNotFound(values.status()) &&
          std::exchange(generation_missing_a_blob_, generation()) != generation()) {
        // A rerun may have replaced the batch since it was announced.
        next_batch_ = response_.batches_size();
        feed_.Reopen();
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(batch.values, std::move(values));
    }
    request_.set_position(message.position() + message.span());
    ++next_batch_;
    downloaded_ = std::string();
    return batch;
  }
}

// If that fails, the job only stays for longer.
void ResultReader::MarkRead() {
  const bool is_known = job().kind() == v1::JOB_KIND_CALL && !has_downloaded_;
  if (is_known || job().state() != v1::JOB_STATE_SUCCEEDED) return;
  v1::MarkReadRequest request;
  request.add_job_ids(request_.job_id());
  v1::MarkReadResponse response;
  connection_.Call("MarkRead", request, response, absl::Now() + absl::Seconds(1)).IgnoreError();
}

absl::StatusOr<Json::array_t> ResultReader::Unpack(const v1::Payload& payload,
                                                   absl::Time deadline) {
  if (payload.codec() != v1::CODEC_JSON) {
    return absl::FailedPreconditionError(absl::StrCat(
        "job ", request_.job_id(),
        " ran no registered function, so its result is for Python: the C++ client reads JSON, and "
        "never decodes a pickle"));
  }
  const v1::Data& data = payload.data();
  std::string_view text = data.has_text() ? data.text() : data.embedded();
  if (data.has_blob()) {
    ABSL_RETURN_IF_ERROR(connection_.Download(data.blob(), downloaded_, deadline));
    text = downloaded_;
    has_downloaded_ = true;
  }
  ABSL_ASSIGN_OR_RETURN(Json value, Decode(text, "the result"));
  Json::array_t values;
  if (job().kind() == v1::JOB_KIND_CALL) {
    values.push_back(std::move(value));
  } else if (value.is_array()) {
    values.swap(value.get_ref<Json::array_t&>());
  } else {
    return absl::DataLossError("a part of the result is not an array");
  }
  return values;
}

}  // namespace treadle::detail
