// What follows when a job's code fails: the options `retries`, `retry_on`, `on_error` and
// `max_errors`. An item is tried again here. A call is the daemon's to try again, after the same
// backoff, since its attempts must be counted across restarts.
#pragma once

#include <atomic>
#include <optional>

#include "server/engine/core/failures.h"

namespace treadle::engine {

// Any of the job's tasks may call any method.
class RetryPolicy {
 public:
  RetryPolicy(Job& job, uint64_t failed_items) : job_(job), failed_items_(failed_items) {}

  // Whether the job may go on after an item has failed.
  bool ToleratesFailures() const;
  void FailCall(const UserError& error);
  // When to try an item again that has failed so often, if at all.
  std::optional<concurrent::Deadline> NextTry(const UserError& error, uint32_t failures) const;
  // For an item that has failed for good.
  void FailItem(v1::Failure failure);

 private:
  bool IsRetryable(const UserError& error) const;

  Job& job_;
  std::atomic<uint64_t> failed_items_;
};

}  // namespace treadle::engine
