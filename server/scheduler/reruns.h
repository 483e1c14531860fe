// Whether a job can be cancelled or run again, and what it then keeps. These rules also cover jobs
// that have their outcome, so they take the job's state from the store.
#pragma once

#include <cstdint>

#include "server/scheduler/actions.h"
#include "server/scheduler/job.h"

namespace treadle::scheduler {

// Cancelling any other job does nothing.
constexpr bool CanCancel(const StoredState& job) {
  return job.state == StoredState::State::kUnfinished;
}

// A job that can no longer succeed gets no new children, and loses those that it has.
constexpr bool CanHaveChildren(const StoredState& job) {
  return !job.cancel_requested && job.state <= StoredState::State::kSucceeded;
}

// For a client that asks for a retry.
enum class RetryAnswer : uint8_t { kReopen, kUnfinished, kNothingFailed, kResultInUse };

constexpr RetryAnswer AnswerRetry(const StoredState& job) {
  if (job.state == StoredState::State::kUnfinished) return RetryAnswer::kUnfinished;
  if (job.state != StoredState::State::kSucceeded) return RetryAnswer::kReopen;
  if (!job.has_failed_items) return RetryAnswer::kNothingFailed;
  return job.is_source ? RetryAnswer::kResultInUse : RetryAnswer::kReopen;
}

// For a parent that runs again, and submits a child that it had made before.
enum class RerunAnswer : uint8_t { kKeep, kReopen, kReplace };

constexpr RerunAnswer AnswerRerun(const StoredState& child) {
  if (child.state == StoredState::State::kUnfinished) {
    return child.cancel_requested ? RerunAnswer::kReplace : RerunAnswer::kKeep;
  }
  return child.state == StoredState::State::kSucceeded ? RerunAnswer::kKeep : RerunAnswer::kReopen;
}

// The record of a job that is reopened. It has fresh retries, and goes on counting its attempts.
constexpr Record Reopened(const Record& last) {
  return {.fence = last.fence, .attempts = last.attempts, .suspect = last.suspect};
}

// What goes when a job is reopened, and before each attempt but its first.
constexpr Discard DiscardForRerun(JobId job, Resume resume) {
  if (resume == Resume::kFromBatches) return {.job = job};
  return {.job = job, .batches = true, .item_failures = Discard::Failures::kOutsideCheckpoints};
}

// What goes with a job's outcome. `stored` is its state with that outcome.
constexpr Discard DiscardAtFinish(const Finish& finish, const StoredState& stored) {
  // What it has written is what keeps every other job waiting.
  if (finish.outcome.cause == Outcome::Cause::kNoRoom) {
    return {.job = finish.job,
            .batches = true,
            .item_failures = Discard::Failures::kAll,
            .checkpoints = true};
  }
  // A job that fails keeps its checkpoints for a retry, unless they leave out failed items.
  return {.job = finish.job,
          .checkpoints = stored.state != StoredState::State::kFailed || stored.has_failed_items};
}

}  // namespace treadle::scheduler
