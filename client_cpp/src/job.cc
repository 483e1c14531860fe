#include "treadle/job.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "src/connection.h"
#include "src/json_text.h"
#include "src/result_reader.h"
#include "src/turn.h"

namespace treadle {
namespace {

using detail::Connection;
using detail::ResultReader;

constexpr std::string_view kFailureUrl = "type.googleapis.com/treadle.v1.Failure";

template <typename Request>
Request About(const std::string& job_id) {
  Request request;
  request.set_job_id(job_id);
  return request;
}

Failure ToFailure(const v1::Failure& message) {
  Failure failure{.type_name = message.type_name(),
                  .message = message.message(),
                  .traceback = message.traceback()};
  if (message.kind() == v1::FAILURE_KIND_CANCELLED) failure.kind = Failure::Kind::kCancelled;
  if (message.kind() == v1::FAILURE_KIND_TIMED_OUT) failure.kind = Failure::Kind::kTimedOut;
  if (message.kind() == v1::FAILURE_KIND_CRASHED) failure.kind = Failure::Kind::kCrashed;
  if (message.has_item_index()) failure.item_index = message.item_index();
  return failure;
}

JobStatus::State ToState(v1::JobState state) {
  switch (state) {
    case v1::JOB_STATE_RUNNING:
      return JobStatus::State::kRunning;
    case v1::JOB_STATE_SUCCEEDED:
      return JobStatus::State::kSucceeded;
    case v1::JOB_STATE_FAILED:
      return JobStatus::State::kFailed;
    case v1::JOB_STATE_CANCELLED:
      return JobStatus::State::kCancelled;
    default:
      return JobStatus::State::kQueued;
  }
}

absl::Time ToTime(const google::protobuf::Timestamp& time) {
  return absl::FromUnixSeconds(time.seconds()) + absl::Nanoseconds(time.nanos());
}

absl::StatusOr<JobStatus> ToJobStatus(const v1::Job& job) {
  JobStatus status{.state = ToState(job.state()),
                   .name = job.name(),
                   .queue = job.queue(),
                   .priority = job.priority(),
                   .runtime = job.runtime(),
                   .runtime_reason = job.runtime_reason(),
                   .attempts = job.attempts(),
                   .done = job.done(),
                   .deliveries = job.deliveries(),
                   .submit_time = ToTime(job.submit_time()),
                   .warning = job.warning()};
  if (job.kind() == v1::JOB_KIND_MAP) status.kind = JobStatus::Kind::kMap;
  if (job.kind() == v1::JOB_KIND_MAP_REDUCE) status.kind = JobStatus::Kind::kMapReduce;
  if (!job.meta_json().empty()) {
    ABSL_ASSIGN_OR_RETURN(status.meta, detail::Decode(job.meta_json(), "the job's meta"));
  }
  if (job.has_total()) status.total = job.total();
  if (job.has_start_time()) status.start_time = ToTime(job.start_time());
  if (job.has_finish_time()) status.finish_time = ToTime(job.finish_time());
  if (job.has_failure()) status.failure = ToFailure(job.failure());
  return status;
}

// The error of a job that has failed or been cancelled.
absl::Status CheckNotFailed(const v1::Job& job) {
  if (job.state() != v1::JOB_STATE_FAILED && job.state() != v1::JOB_STATE_CANCELLED) {
    return absl::OkStatus();
  }
  v1::Failure failure = job.failure();
  failure.clear_exception();
  failure.clear_item();
  absl::Status status =
      absl::AbortedError(absl::StrCat("job ", job.id(), " did not succeed: ", failure.type_name(),
                                      failure.type_name().empty() ? "" : ": ", failure.message()));
  status.SetPayload(kFailureUrl, absl::Cord(failure.SerializeAsString()));
  return status;
}

absl::StatusOr<v1::Job> Get(const Connection& connection, const std::string& id,
                            absl::Time deadline) {
  v1::GetJobResponse response;
  ABSL_RETURN_IF_ERROR(connection.Call("GetJob", About<v1::GetJobRequest>(id), response, deadline));
  return response.job();
}

absl::StatusOr<v1::Job> AwaitFinal(const Connection& connection, const std::string& id,
                                   absl::Time deadline) {
  v1::WatchJobsRequest request;
  request.add_job_ids(id);
  detail::Feed feed(connection, "WatchJobs", request);
  v1::Job job;
  while (true) {
    v1::WatchJobsResponse response;
    ABSL_ASSIGN_OR_RETURN(const bool more, feed.Next(response, deadline));
    if (!more) return job;
    if (!response.updates().empty()) job = response.updates(0).job();
  }
}

using Settlement = v1::SettleDeliveriesRequest;

absl::StatusOr<bool> Settle(const detail::Connection& connection, const std::string& id,
                            uint64_t token, Settlement::Action action, absl::Duration time,
                            absl::Time deadline) {
  Settlement request;
  request.set_action(action);
  request.add_job_ids(id);
  request.add_tokens(token);
  request.set_seconds(absl::ToDoubleSeconds(time));
  v1::SettleDeliveriesResponse response;
  ABSL_RETURN_IF_ERROR(connection.Call("SettleDeliveries", request, response, deadline));
  return !response.settled().empty() && response.settled(0);
}

}  // namespace

std::optional<Failure> FailureOf(const absl::Status& status) {
  const std::optional<absl::Cord> payload = status.GetPayload(kFailureUrl);
  v1::Failure failure;
  if (!payload || !failure.ParseFromString(std::string(*payload))) return std::nullopt;
  return ToFailure(failure);
}

class ResultStream::Impl {
 public:
  Impl(std::shared_ptr<const Connection> connection, std::string id)
      : connection_(std::move(connection)), id_(std::move(id)), reader_(*connection_, id_) {}

  absl::StatusOr<std::optional<Item>> Next(absl::Time deadline) {
    const std::unique_lock turn = detail::AwaitTurn(mutex_, deadline);
    if (!turn) return absl::DeadlineExceededError("the deadline has passed");
    if (!begun_) {
      ABSL_RETURN_IF_ERROR(Begin(deadline));
      begun_ = true;
    }
    while (next_value_ == batch_.values.size()) {
      ABSL_ASSIGN_OR_RETURN(std::optional<ResultReader::Batch> batch, reader_.Next(deadline));
      if (returned_ > 0 && reader_.generation() != generation_) {
        return absl::FailedPreconditionError(
            absl::StrCat("job ", id_, " has been retried, which replaced the result being read"));
      }
      if (!batch) {
        ABSL_RETURN_IF_ERROR(CheckNotFailed(reader_.job()));
        return std::nullopt;
      }
      generation_ = reader_.generation();
      batch_ = *std::move(batch);
      next_value_ = 0;
    }
    const bool is_map = reader_.job().kind() == v1::JOB_KIND_MAP;
    Item item{.index = is_map ? batch_.position + next_value_ : returned_,
              .value = std::move(batch_.values[next_value_])};
    if (batch_.failure) item.failure = ToFailure(*batch_.failure);
    ++next_value_;
    ++returned_;
    return item;
  }

 private:
  absl::Status Begin(absl::Time deadline) {
    ABSL_ASSIGN_OR_RETURN(v1::Job job, Get(*connection_, id_, deadline));
    if (job.kind() == v1::JOB_KIND_MAP) return absl::OkStatus();
    if (job.kind() == v1::JOB_KIND_CALL) {
      return absl::FailedPreconditionError("a call has one value, and no stream; use Result()");
    }
    // A MapReduce that is interrupted starts afresh, and pairs cannot be taken back.
    ABSL_ASSIGN_OR_RETURN(job, AwaitFinal(*connection_, id_, deadline));
    return CheckNotFailed(job);
  }

  const std::shared_ptr<const Connection> connection_;
  const std::string id_;

  std::timed_mutex mutex_;
  bool begun_ = false;
  ResultReader reader_;
  ResultReader::Batch batch_;
  uint64_t generation_ = 0;
  size_t next_value_ = 0;
  uint64_t returned_ = 0;
};

ResultStream::ResultStream(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
ResultStream::ResultStream(ResultStream&&) noexcept = default;
ResultStream& ResultStream::operator=(ResultStream&&) noexcept = default;
ResultStream::~ResultStream() = default;

absl::StatusOr<std::optional<ResultStream::Item>> ResultStream::Next(absl::Time deadline) {
  return impl_->Next(deadline);
}

absl::StatusOr<JobStatus> Job::Status(absl::Time deadline) const {
  ABSL_ASSIGN_OR_RETURN(const v1::Job job, Get(*connection_, id_, deadline));
  return ToJobStatus(job);
}

absl::StatusOr<JobStatus> Job::Wait(absl::Time deadline) const {
  ABSL_ASSIGN_OR_RETURN(const v1::Job job, AwaitFinal(*connection_, id_, deadline));
  return ToJobStatus(job);
}

absl::StatusOr<Json> Job::Result(absl::Time deadline) const {
  ResultReader reader(*connection_, id_);
  Json::array_t values;
  uint64_t generation = 0;
  while (true) {
    absl::StatusOr<std::optional<ResultReader::Batch>> batch = reader.Next(deadline);
    ABSL_RETURN_IF_ERROR(CheckNotFailed(reader.job()));
    ABSL_RETURN_IF_ERROR(batch.status());
    if (std::exchange(generation, reader.generation()) != reader.generation()) values.clear();
    if (!batch->has_value()) break;
    std::ranges::move((*batch)->values, std::back_inserter(values));
  }
  if (reader.job().kind() != v1::JOB_KIND_CALL) return Json(std::move(values));
  if (values.empty()) return absl::DataLossError("the daemon sent no value for the call");
  return std::move(values.front());
}

ResultStream Job::Stream() const {
  return ResultStream(std::make_unique<ResultStream::Impl>(connection_, id_));
}

absl::StatusOr<std::vector<Failure>> Job::Errors(absl::Time deadline) const {
  auto request = About<v1::ReadErrorsRequest>(id_);
  detail::Feed feed(*connection_, "ReadErrors", request);
  std::vector<Failure> failures;
  while (true) {
    v1::ReadErrorsResponse response;
    ABSL_ASSIGN_OR_RETURN(const bool more, feed.Next(response, deadline));
    if (!more) return failures;
    for (const v1::Failure& failure : response.failures()) {
      failures.push_back(ToFailure(failure));
      request.set_first_item_index(failure.item_index() + 1);
    }
  }
}

absl::StatusOr<std::string> Job::Logs(absl::Time deadline) const {
  auto request = About<v1::ReadLogRequest>(id_);
  detail::Feed feed(*connection_, "ReadLog", request);
  std::string log;
  while (true) {
    v1::ReadLogResponse response;
    ABSL_ASSIGN_OR_RETURN(const bool more, feed.Next(response, deadline));
    if (!more) return log;
    if (response.offset() > request.offset()) {
      absl::StrAppend(&log, "[", response.offset() - request.offset(), " bytes dropped]\n");
    }
    log += response.text();
    request.set_offset(response.offset() + response.text().size());
  }
}

absl::StatusOr<bool> Job::Cancel(absl::Time deadline) const {
  v1::CancelJobResponse response;
  ABSL_RETURN_IF_ERROR(
      connection_->Call("CancelJob", About<v1::CancelJobRequest>(id_), response, deadline));
  ABSL_ASSIGN_OR_RETURN(const v1::Job job, AwaitFinal(*connection_, id_, deadline));
  return job.state() == v1::JOB_STATE_CANCELLED;
}

absl::Status Job::Ack(absl::Time deadline) const {
  if (token_ != 0)
    return Settle(*connection_, id_, token_, Settlement::ACTION_ACK, {}, deadline).status();
  v1::AckJobResponse response;
  return connection_->Call("AckJob", About<v1::AckJobRequest>(id_), response, deadline);
}

absl::Status Job::Nack(absl::Duration delay, absl::Time deadline) const {
  if (token_ != 0)
    return Settle(*connection_, id_, token_, Settlement::ACTION_NACK, delay, deadline).status();
  auto request = About<v1::NackJobRequest>(id_);
  request.set_delay_seconds(absl::ToDoubleSeconds(delay));
  v1::NackJobResponse response;
  return connection_->Call("NackJob", request, response, deadline);
}

absl::StatusOr<bool> Job::Renew(absl::Duration lease, absl::Time deadline) const {
  if (token_ == 0)
    return absl::FailedPreconditionError("only a job from a ResultQueue has a lease");
  return Settle(*connection_, id_, token_, Settlement::ACTION_RENEW, lease, deadline);
}

}  // namespace treadle
