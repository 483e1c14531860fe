#include "server/coordinator/translate.h"

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "server/concurrent/waiter.h"

namespace treadle::coordinator {

using Cause = scheduler::Verdict::Cause;

scheduler::Admitted ToAdmitted(const store::Unfinished& job) {
  const v1::JobOptions& options = job.options;
  scheduler::Policy policy{
      .queue = options.queue(),
      .priority = options.priority(),
      .wide = job.kind != v1::JOB_KIND_CALL,
      .isolated = options.isolated(),
      .tolerant = options.on_error() != v1::ON_ERROR_UNSPECIFIED,
      .retries = options.retries(),
      .retry_crashes = !options.has_retry_on() || options.retry_on().crashes(),
      .retry_timeouts = !options.has_retry_on() || options.retry_on().timeouts(),
      .durable = job.durable,
      .session = job.session,
      .lane = job.kind == v1::JOB_KIND_LANE,
      .parent = job.parent,
      .source = job.source};
  if (options.timeout_seconds() > 0)
    policy.timeout = concurrent::Seconds(options.timeout_seconds());
  return {.job = job.job,
          .policy = std::move(policy),
          .record = job.record,
          .habitat = {.runtime = options.runtime(), .bundle = job.bundle}};
}

scheduler::Ended ToEnded(const scheduler::Attempt& attempt, const internal::Ended& ended) {
  using How = scheduler::Ended::How;
  How how = How::kFailed;
  if (ended.ending() == internal::ENDING_SUCCEEDED) how = How::kSucceeded;
  if (ended.ending() == internal::ENDING_FAILED_RETRYABLY) how = How::kFailedRetryably;
  if (ended.ending() == internal::ENDING_STOPPED) how = How::kStopped;
  return {.attempt = attempt, .how = how, .failure = ended.failure().SerializeAsString()};
}

scheduler::EngineDied ToEngineDied(scheduler::EngineId engine, const supervisor::Exit& exit) {
  v1::Failure failure;
  failure.set_kind(v1::FAILURE_KIND_CRASHED);
  failure.set_message(absl::StrCat("the engine ", exit.cause));
  failure.set_traceback(exit.stack);
  return {.engine = engine,
          .activities = exit.activities,
          .fault = exit.fault,
          .failure = failure.SerializeAsString()};
}

v1::JobState StateOf(const scheduler::Verdict& verdict) {
  if (verdict.cause == Cause::kSucceeded) return v1::JOB_STATE_SUCCEEDED;
  return verdict.cause == Cause::kCancelled ? v1::JOB_STATE_CANCELLED : v1::JOB_STATE_FAILED;
}

std::optional<v1::Failure> FailureOf(const scheduler::Verdict& verdict) {
  if (verdict.cause == Cause::kSucceeded) return std::nullopt;
  v1::Failure failure;
  if (verdict.cause == Cause::kForbidden) {
    failure.set_kind(v1::FAILURE_KIND_EXCEPTION);
    failure.set_message(
        "the job carries code, and the daemon now has --registered-only; start it without that, "
        "and retry the job");
    return failure;
  }
  if (verdict.cause == Cause::kNoRuntime) {
    failure.set_kind(v1::FAILURE_KIND_EXCEPTION);
    failure.set_message(absl::StrCat("the daemon no longer has the runtime '", verdict.failure,
                                     "'; start it with that --runtime, and retry the job"));
    return failure;
  }
  CHECK(failure.ParseFromString(verdict.failure));
  if (verdict.item) failure.set_item_index(*verdict.item);
  if (verdict.cause == Cause::kCancelled) {
    failure.set_kind(v1::FAILURE_KIND_CANCELLED);
    failure.set_message("the job was cancelled");
  } else if (verdict.cause == Cause::kInterrupted) {
    failure.set_message("its engine or the daemon stopped");
  } else if (verdict.cause == Cause::kTimedOut) {
    failure.set_kind(v1::FAILURE_KIND_TIMED_OUT);
    failure.set_message(verdict.item ? "the item ran past its item_timeout"
                                     : "the job ran past its timeout");
  }
  return failure;
}

}  // namespace treadle::coordinator
