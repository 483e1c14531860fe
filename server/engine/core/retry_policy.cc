#include "server/engine/core/retry_policy.h"

#include <random>

#include "server/engine/core/payloads.h"
#include "server/scheduler/backoff.h"

namespace treadle::engine {

bool RetryPolicy::ToleratesFailures() const {
  return job_.options().retries() > 0 || job_.options().on_error() != v1::ON_ERROR_UNSPECIFIED;
}

bool RetryPolicy::IsRetryable(const UserError& error) const {
  const v1::JobOptions& options = job_.options();
  if (options.retries() == 0 || !options.has_retry_on()) return options.retries() > 0;
  if (error.timed_out) return options.retry_on().timeouts();
  return py::bool_(CallRunner("is_retryable", error.exception,
                              Fetch(job_, options.retry_on().exceptions(), "retry_on"),
                              options.retry_on().crashes()));
}

void RetryPolicy::FailCall(const UserError& error) {
  job_.Fail(error.Describe(job_), IsRetryable(error));
}

std::optional<concurrent::Deadline> RetryPolicy::NextTry(const UserError& error,
                                                         uint32_t failures) const {
  if (failures > job_.options().retries() || !IsRetryable(error)) return std::nullopt;
  thread_local std::minstd_rand random(std::random_device{}());
  return concurrent::Clock::now() + scheduler::Backoff(failures, random);
}

void RetryPolicy::FailItem(v1::Failure failure) {
  const v1::JobOptions& options = job_.options();
  auto& failed = job_.claims() != nullptr ? job_.claims()->counters().failed_items : failed_items_;
  if (options.on_error() == v1::ON_ERROR_UNSPECIFIED ||
      (options.has_max_errors() && ++failed > options.max_errors())) {
    return job_.Fail(std::move(failure));
  }
  internal::Report report;
  *report.mutable_item_failed() = std::move(failure);
  job_.Send(std::move(report));
  job_.Advance(1);
}

}  // namespace treadle::engine
