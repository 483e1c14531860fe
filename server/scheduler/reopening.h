// Whether, and how, a job that has its outcome runs again.
#pragma once

#include <cstdint>

#include "server/scheduler/job.h"

namespace treadle::scheduler {

// What the store says of a job.
struct Standing {
  enum class State : uint8_t { kUnfinished, kSucceeded, kFailed, kCancelled };

  State state = State::kUnfinished;
  Record record;
  bool cancel_requested = false;
  bool has_failed_items = false;
  bool is_source = false;  // Of a job that is still kept.

  // Whether it can no longer succeed. Such a job gets no new children.
  bool doomed() const { return cancel_requested || state > State::kSucceeded; }
};

enum class RetryAnswer : uint8_t { kReopen, kUnfinished, kNothingFailed, kResultInUse };

constexpr RetryAnswer AnswerRetry(const Standing& job) {
  if (job.state == Standing::State::kUnfinished) return RetryAnswer::kUnfinished;
  if (job.state != Standing::State::kSucceeded) return RetryAnswer::kReopen;
  if (!job.has_failed_items) return RetryAnswer::kNothingFailed;
  return job.is_source ? RetryAnswer::kResultInUse : RetryAnswer::kReopen;
}

// For a parent that runs again, and submits a child that it had made before.
enum class RerunAnswer : uint8_t { kKeep, kReopen, kReplace };

constexpr RerunAnswer AnswerRerun(const Standing& child) {
  if (child.state == Standing::State::kUnfinished) {
    return child.cancel_requested ? RerunAnswer::kReplace : RerunAnswer::kKeep;
  }
  return child.state == Standing::State::kSucceeded ? RerunAnswer::kKeep : RerunAnswer::kReopen;
}

// That with which it is admitted again. It has fresh retries, and goes on counting its attempts.
constexpr Record Reopened(const Record& last) {
  return {.fence = last.fence, .attempts = last.attempts, .suspect = last.suspect};
}

// A MapReduce that fails keeps its checkpoints for a retry, unless they leave out failed items.
constexpr bool KeepsCheckpoints(const Standing& job) {
  return job.state == Standing::State::kFailed && !job.has_failed_items;
}

}  // namespace treadle::scheduler
