// Takes jobs from a queue as they finish, in any state. client.h lists the errors.
//
//   treadle::ResultQueue queue = client.Results("reports", absl::Minutes(1));
//   absl::StatusOr<std::optional<treadle::Job>> job = queue.Take(absl::Now() + absl::Seconds(5));
//   if (!job.ok() || !job->has_value()) return job.status();
//   Store((*job)->Result());
//   return (*job)->Ack();
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treadle/job.h"

namespace treadle {

// One consumer. A job that it has taken and that is not acknowledged is delivered again when its
// lease ends, this object is destroyed, or the connection breaks.
class ResultQueue {
 public:
  ResultQueue(ResultQueue&&) noexcept;
  ResultQueue& operator=(ResultQueue&&) noexcept;
  ~ResultQueue();

  // Returns nothing if no job has come by the deadline, so one in the past takes only a job that is
  // waiting. The daemon has one more second to say so, and then it is kDeadlineExceeded.
  absl::StatusOr<std::optional<Job>> Take(absl::Time deadline = kNoDeadline);

 private:
  friend class Client;
  class Impl;

  ResultQueue(std::shared_ptr<const detail::Connection> connection, std::string_view queue,
              absl::Duration lease);

  std::unique_ptr<Impl> impl_;
};

}  // namespace treadle
