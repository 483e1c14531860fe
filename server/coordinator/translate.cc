#include "server/coordinator/translate.h"

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "server/coordinator/job_options.h"
#include "server/supervisor/spawn.h"
#include "server/wire/launch.h"

namespace treadle::coordinator {

using Cause = scheduler::Outcome::Cause;

scheduler::Admitted ToAdmitted(scheduler::JobId job, const store::JobDefinition& definition,
                               const scheduler::Record& record) {
  const v1::JobOptions& options = definition.options;
  return {.job = job,
          .policy = PolicyOf(definition),
          .record = record,
          .environment = {.runtime = options.has_python() ? supervisor::RuntimeOf(options.python())
                                                          : options.runtime(),
                          .bundle = definition.bundle,
                          .in_processes = wire::IsInProcesses(options.runtime()),
                          .is_clients = options.has_python()}};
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

v1::JobState StateOf(const scheduler::Outcome& outcome) {
  if (outcome.cause == Cause::kSucceeded) return v1::JOB_STATE_SUCCEEDED;
  return outcome.cause == Cause::kCancelled ? v1::JOB_STATE_CANCELLED : v1::JOB_STATE_FAILED;
}

std::optional<v1::Failure> FailureOf(const scheduler::Outcome& outcome) {
  if (outcome.cause == Cause::kSucceeded) return std::nullopt;
  v1::Failure failure;
  if (outcome.cause == Cause::kForbidden) {
    failure.set_kind(v1::FAILURE_KIND_EXCEPTION);
    failure.set_message(
        "the job carries code, and the daemon now has --registered-only; start it without that, "
        "and retry the job");
    return failure;
  }
  if (outcome.cause == Cause::kNoRuntime) {
    failure.set_kind(v1::FAILURE_KIND_EXCEPTION);
    failure.set_message(absl::StrCat("the daemon no longer has the runtime '", outcome.failure,
                                     "'; start it with that --runtime, and retry the job"));
    return failure;
  }
  CHECK(failure.ParseFromString(outcome.failure));
  if (outcome.cause == Cause::kNoPython) {
    failure.set_kind(v1::FAILURE_KIND_EXCEPTION);
    failure.set_message(
        absl::StrCat("the Python that is to run the job does not start: ",
                     failure.traceback().empty() ? failure.message() : failure.traceback(),
                     "; once it does, retry the job"));
    failure.clear_traceback();
  }
  if (outcome.item) failure.set_item_index(*outcome.item);
  if (outcome.cause == Cause::kCancelled) {
    failure.set_kind(v1::FAILURE_KIND_CANCELLED);
    failure.set_message("the job was cancelled");
  } else if (outcome.cause == Cause::kInterrupted) {
    failure.set_message("its engine or the daemon stopped");
  } else if (outcome.cause == Cause::kTimedOut) {
    failure.set_kind(v1::FAILURE_KIND_TIMED_OUT);
    failure.set_message(outcome.item ? "the item ran past its item_timeout"
                                     : "the job ran past its timeout");
  }
  return failure;
}

v1::Failure FailureFromDamage(const absl::Status& error) {
  v1::Failure failure;
  failure.set_message(absl::StrCat("the daemon cannot load the job: ", error.message()));
  return failure;
}

}  // namespace treadle::coordinator
