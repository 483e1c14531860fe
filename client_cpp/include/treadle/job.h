// A stored job: its status, its result, and why it failed. client.h lists the errors.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace treadle {

namespace detail {
class Connection;
}  // namespace detail

// An integer of Python's that does not fit in 64 bits arrives as a double.
using Json = nlohmann::json;

inline constexpr absl::Time kNoDeadline = absl::InfiniteFuture();

// Why a job, or one item of it, failed.
struct Failure {
  enum class Kind : uint8_t { kException, kCancelled, kTimedOut, kCrashed };

  Kind kind = Kind::kException;
  // The exception's class, such as "ValueError".
  std::string type_name;
  std::string message;
  // As Python prints it.
  std::string traceback;
  // The position in the input of the item at fault.
  std::optional<uint64_t> item_index;
};

// The job's failure that `status` reports. Empty for any other status, such as an error
// of the connection.
std::optional<Failure> FailureOf(const absl::Status& status);

struct JobStatus {
  enum class Kind : uint8_t { kCall, kMap, kMapReduce };
  // The last three are final.
  enum class State : uint8_t { kQueued, kRunning, kSucceeded, kFailed, kCancelled };

  Kind kind = Kind::kCall;
  State state = State::kQueued;
  std::string name;
  Json meta;
  std::string queue;
  int32_t priority = 0;
  // Where it runs, such as "threads"; and why.
  std::string runtime;
  std::string runtime_reason;
  // How often it has started, reruns after a restart or a crash included.
  uint32_t attempts = 0;
  // Items finished, and in all. A call is one item. Files have no total until they are counted.
  uint64_t done = 0;
  std::optional<uint64_t> total;
  // How often a result queue has handed it out.
  uint32_t deliveries = 0;
  absl::Time submit_time;
  std::optional<absl::Time> start_time;
  std::optional<absl::Time> finish_time;
  // Set if it failed or was cancelled.
  std::optional<Failure> failure;
  // Something that the job's owner should know, though it is no failure.
  std::string warning;
};

// A map's values in input order, as they come; or a MapReduce's pairs, once it has succeeded. It
// holds one part of the result at a time, and after an outage goes on where it was.
//
//   treadle::ResultStream stream = job.Stream();
//   while (true) {
//     absl::StatusOr<std::optional<treadle::ResultStream::Item>> item = stream.Next();
//     if (!item.ok()) return item.status();
//     if (!item->has_value()) break;
//     Use((*item)->value);
//   }
class ResultStream {
 public:
  struct Item {
    // In a map, the item's position in the input, so skipped items leave gaps. Pairs count from 0.
    uint64_t index = 0;
    // In a MapReduce, [key, value].
    Json value;
    // Set instead of `value` for an item that failed under OnError::kReturn.
    std::optional<Failure> failure;
  };

  ResultStream(ResultStream&&) noexcept;
  ResultStream& operator=(ResultStream&&) noexcept;
  ~ResultStream();

  // Returns nothing at the end. If the job fails, that error follows the values that came before
  // the first gap. After kDeadlineExceeded or kUnavailable it can be called again, and loses
  // nothing.
  absl::StatusOr<std::optional<Item>> Next(absl::Time deadline = kNoDeadline);

 private:
  friend class Job;
  class Impl;

  explicit ResultStream(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

// A handle, cheap to copy. The job lives on in the daemon whatever becomes of it.
class Job {
 public:
  const std::string& id() const { return id_; }

  absl::StatusOr<JobStatus> Status(absl::Time deadline = kNoDeadline) const;
  // Returns the status once it is final, whether or not the job succeeded.
  absl::StatusOr<JobStatus> Wait(absl::Time deadline = kNoDeadline) const;

  // Waits for a call's value, a map's array of values, or a MapReduce's array of [key, value] in no
  // particular order. An item that failed under OnError::kReturn is null; see Errors().
  absl::StatusOr<Json> Result(absl::Time deadline = kNoDeadline) const;
  // The same piece by piece. Not for a call.
  ResultStream Stream() const;
  // The failures of the items that have been skipped or returned so far, in input order.
  absl::StatusOr<std::vector<Failure>> Errors(absl::Time deadline = kNoDeadline) const;
  // What the job has printed or logged so far; of a long log, the last megabyte.
  absl::StatusOr<std::string> Logs(absl::Time deadline = kNoDeadline) const;

  // Stops the job and waits for that. Returns false if it had succeeded or failed already.
  absl::StatusOr<bool> Cancel(absl::Time deadline = kNoDeadline) const;

  // Takes the finished job off its result queue, which Result() does not. It stays readable by id.
  // For a job from a ResultQueue, this and the next two concern that delivery alone. They change
  // nothing if the job has been delivered again or retried since.
  absl::Status Ack(absl::Time deadline = kNoDeadline) const;
  // Puts the job back on its result queue, to be delivered again after `delay`.
  absl::Status Nack(absl::Duration delay = absl::ZeroDuration(),
                    absl::Time deadline = kNoDeadline) const;
  // Makes the delivery's lease end so long from now. Returns false if it has ended.
  absl::StatusOr<bool> Renew(absl::Duration lease, absl::Time deadline = kNoDeadline) const;

 private:
  friend class Client;
  friend class ResultQueue;

  Job(std::shared_ptr<const detail::Connection> connection, std::string id, uint64_t token = 0)
      : connection_(std::move(connection)), id_(std::move(id)), token_(token) {}

  std::shared_ptr<const detail::Connection> connection_;
  std::string id_;
  uint64_t token_;  // Of its delivery; or zero.
};

}  // namespace treadle
