#include "server/coordinator/job_options.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include "absl/status/status_macros.h"
#include "server/concurrent/waiter.h"
#include "server/wire/limits.h"

namespace treadle::coordinator {

absl::Status CheckOptions(const v1::JobSpec& spec) {
  const v1::JobOptions& options = spec.options();
  ABSL_RETURN_IF_ERROR(wire::CheckLimit("the name", options.name().size(), wire::kMaxNameBytes));
  ABSL_RETURN_IF_ERROR(wire::CheckLimit("the seed", options.seed().size(), wire::kMaxMetaBytes));
  ABSL_RETURN_IF_ERROR(wire::CheckLimit("meta", options.meta_json().size(), wire::kMaxMetaBytes));
  if (google::protobuf::Value value; !options.meta_json().empty()) {
    ABSL_RETURN_IF_ERROR(wire::CheckArgument(
        google::protobuf::util::JsonStringToMessage(options.meta_json(), &value).ok(),
        "meta is not JSON, or is nested too deeply"));
  }
  ABSL_RETURN_IF_ERROR(wire::CheckSeconds("timeout", options.timeout_seconds()));
  ABSL_RETURN_IF_ERROR(wire::CheckSeconds("item_timeout", options.item_timeout_seconds()));
  ABSL_RETURN_IF_ERROR(
      wire::CheckArgument(options.concurrency() <= 100'000, "concurrency must be at most 100,000"));
  ABSL_RETURN_IF_ERROR(
      wire::CheckArgument(v1::OnError_IsValid(options.on_error()), "on_error is unknown"));
  return wire::CheckArgument(
      options.on_error() != v1::ON_ERROR_RETURN || !spec.has_map_reduce(),
      "on_error='return' is for maps: a MapReduce has no place for the exception");
}

scheduler::Policy PolicyOf(const store::JobDefinition& job) {
  const v1::JobOptions& options = job.options;
  scheduler::Policy policy{
      .queue = options.queue(),
      .priority = options.priority(),
      .has_items = job.kind != v1::JOB_KIND_CALL,
      .exclusive = options.isolated(),
      .allows_failed_items = options.on_error() != v1::ON_ERROR_UNSPECIFIED,
      .restartable = job.kind != v1::JOB_KIND_LANE,
      .open_ended = job.kind == v1::JOB_KIND_LANE,
      .retries = options.retries(),
      .retry_crashes = !options.has_retry_on() || options.retry_on().crashes(),
      .retry_timeouts = !options.has_retry_on() || options.retry_on().timeouts(),
      .durable = !job.session,
      .session = job.session.value_or(0),
      .parent = job.parent,
      .source = job.source};
  if (options.concurrency() != 0) policy.most_processes = options.concurrency();
  policy.process = job.lane_member;
  if (job.kind == v1::JOB_KIND_MAP) policy.resume = scheduler::Resume::kFromBatches;
  if (job.kind == v1::JOB_KIND_MAP_REDUCE) policy.resume = scheduler::Resume::kFromCheckpoints;
  if (options.timeout_seconds() > 0)
    policy.timeout = concurrent::Seconds(options.timeout_seconds());
  return policy;
}

}  // namespace treadle::coordinator
