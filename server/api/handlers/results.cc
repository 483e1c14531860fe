// The calls that read what one job has made.
#include <algorithm>
#include <iterator>
#include <optional>

#include "server/api/handlers/handler.h"
#include "server/api/handlers/handlers.h"
#include "server/store/sqlite.h"
#include "server/wire/blob_refs.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

using store::JobId;
using store::Reader;

// Reads a snapshot of one job at each poll. It subscribes before the first, so it misses no change.
// The request is its cursor, which it moves on.
template <typename Request, typename Response>
class JobReader : public SingleRequestHandler<Request, Response> {
 public:
  using SingleRequestHandler<Request, Response>::SingleRequestHandler;

 private:
  virtual Flow Read(Reader& reader, JobId job, Response& response) = 0;

  bool is_subscriber() const final { return true; }

  absl::Status Begin() final {
    const auto id = store::PublicId::Parse(this->request_.job_id());
    if (!id) return wire::NoSuchJobError(this->request_.job_id());
    subscription_.emplace(this->backend().coordinator.notifier(), std::vector{id->job},
                          [this](JobId, const store::Summary*) { this->context_.wake(); });
    return absl::OkStatus();
  }

  absl::StatusOr<Flow> Next(Response& response) final {
    Flow flow;
    ABSL_RETURN_IF_ERROR(this->backend().store.Read([&](Reader& reader) {
      flow = Read(reader, reader.Resolve(this->request_.job_id()), response);
    }));
    return flow;
  }

  std::optional<coordinator::Notifier::Subscription> subscription_;
};

class ResultReader final : public JobReader<v1::ReadResultRequest, v1::ReadResultResponse> {
 public:
  using JobReader::JobReader;

 private:
  Flow Read(Reader& reader, JobId job, v1::ReadResultResponse& response) override {
    *response.mutable_job() = reader.Status(job);
    response.set_generation(reader.Generation(job));
    if (request_.generation() != response.generation()) request_.set_position(0);
    request_.set_generation(response.generation());

    const bool final = store::IsFinal(response.job().state());
    // A call's value counts only once it is the job's outcome.
    if (response.job().kind() != v1::JOB_KIND_CALL ||
        response.job().state() == v1::JOB_STATE_SUCCEEDED) {
      if (AddBatches(reader, job, response)) return {.send = true, .then = Then::kPollAgain};
    }
    if (!request_.stored_only() && EndsEarly(response.job())) {
      store::Require(absl::DataLossError("the job's stored result is damaged: a part is missing"));
    }
    // Whether a client has taken a longer result to its end, only it knows.
    if (final && response.job().kind() == v1::JOB_KIND_CALL && !NamesBlobs(response)) {
      backend().coordinator.MarkRead(response.job().id());
    }
    return {.send = true, .then = final || request_.stored_only() ? Then::kEnd : Then::kWait};
  }

  // For when no batch follows the cursor. Only a MapReduce's positions do not count items.
  bool EndsEarly(const v1::Job& job) const {
    return job.state() == v1::JOB_STATE_SUCCEEDED &&
           (job.kind() == v1::JOB_KIND_MAP_REDUCE ? has_gap_ : request_.position() < job.total());
  }

  static bool NamesBlobs(const v1::ReadResultResponse& response) {
    return !wire::BlobIds(response.job().failure()).empty() ||
           std::ranges::any_of(response.batches(),
                               [](const auto& it) { return !wire::BlobIds(it).empty(); });
  }

  // Returns whether the response is full.
  bool AddBatches(Reader& reader, JobId job, v1::ReadResultResponse& response) {
    size_t bytes = 0;
    std::vector<std::string> named;
    has_gap_ = false;
    reader.ForEachBatch(job, request_.position(), [&](v1::ResultBatch batch) {
      has_gap_ = batch.position() != request_.position();
      if (has_gap_ && !request_.stored_only()) return false;
      request_.set_position(batch.position() + batch.span());
      if (!request_.leave_blobs()) EmbedBlob(backend().store.blobs(), batch);
      bytes += batch.ByteSizeLong();
      std::ranges::move(wire::BlobIds(batch), std::back_inserter(named));
      *response.add_batches() = std::move(batch);
      return bytes < kResponseTarget;
    });
    // The client may come for these after a power cut, before it learns of the rerun.
    if (response.job().kind() == v1::JOB_KIND_MAP_REDUCE &&
        !store::IsFinal(response.job().state())) {
      store::Require(backend().store.blobs().Sync(named));
    }
    return bytes >= kResponseTarget;
  }

  bool has_gap_ = false;
};

class ErrorReader final : public JobReader<v1::ReadErrorsRequest, v1::ReadErrorsResponse> {
 public:
  using JobReader::JobReader;

 private:
  Flow Read(Reader& reader, JobId job, v1::ReadErrorsResponse& response) override {
    size_t bytes = 0;
    reader.ForEachItemFailure(job, request_.first_item_index(), [&](v1::Failure failure) {
      request_.set_first_item_index(failure.item_index() + 1);
      bytes += failure.ByteSizeLong();
      *response.add_failures() = std::move(failure);
      return bytes < kResponseTarget;
    });
    return {.send = bytes > 0, .then = bytes >= kResponseTarget ? Then::kPollAgain : Then::kEnd};
  }
};

class LogReader final : public JobReader<v1::ReadLogRequest, v1::ReadLogResponse> {
 public:
  using JobReader::JobReader;

 private:
  Flow Read(Reader& reader, JobId job, v1::ReadLogResponse& response) override {
    response = reader.Log(job, request_.offset());
    const bool any = !response.text().empty();
    if (any) request_.set_offset(response.offset() + response.text().size());
    const bool more = request_.follow() && !store::IsFinal(reader.Status(job).state());
    return {.send = any, .then = more ? Then::kWait : Then::kEnd};
  }
};

}  // namespace

std::unique_ptr<Call> ReadResult(CallContext context) {
  return std::make_unique<ResultReader>(std::move(context));
}

std::unique_ptr<Call> ReadErrors(CallContext context) {
  return std::make_unique<ErrorReader>(std::move(context));
}

std::unique_ptr<Call> ReadLog(CallContext context) {
  return std::make_unique<LogReader>(std::move(context));
}

absl::Status MarkRead(Backend& backend, const v1::MarkReadRequest& request,
                      v1::MarkReadResponse& /*response*/) {
  ABSL_RETURN_IF_ERROR(
      wire::CheckLimit("the batch", request.job_ids_size(), wire::kMaxJobsPerRequest, "jobs"));
  for (const std::string& id : request.job_ids()) backend.coordinator.MarkRead(id);
  return absl::OkStatus();
}

}  // namespace treadle::api
