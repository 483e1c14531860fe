// Runs the functions that a Treadle daemon offers by name (`treadled --register`), on JSON values.
//
//   absl::StatusOr<treadle::Client> client = treadle::Client::Connect();
//   if (!client.ok()) return client.status();
//   absl::StatusOr<treadle::Job> job = client->Submit("add", {2, 3});
//   if (!job.ok()) return job.status();
//   absl::StatusOr<treadle::Json> five = job->Result(absl::Now() + absl::Seconds(10));
//
// Every method of every class may be called from any thread. Each that talks to the daemon takes a
// deadline, which covers the whole call, and waits through a restart of the daemon. Errors are
// returned, never thrown:
//
//   kAborted             The job failed, timed out or was cancelled. FailureOf() has the details.
//   kDeadlineExceeded    The caller's deadline passed. The job goes on.
//   kUnavailable         The daemon has been away for longer than `outage_limit`.
//   kUnauthenticated     The token is missing or wrong.
//   kInvalidArgument     An unknown function, a bad option, invalid UTF-8, NaN or an infinity.
//   kResourceExhausted   A limit of the daemon's, such as 16 MiB or 64 levels of JSON in one value.
//   kNotFound            There is no such job, or it has expired.
//   kAlreadyExists       The request id was used for another job.
//   kFailedPrecondition  The result is a pickle, or cannot be read in the way that was asked.
//   kDataLoss            The daemon sent what cannot be parsed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "treadle/job.h"
#include "treadle/result_queue.h"

namespace treadle {

struct ConnectOptions {
  // "unix:PATH" or "HOST:PORT". Empty means $TREADLE_ADDRESS.
  std::string address{};
  // TCP needs it. Empty means $TREADLE_TOKEN.
  std::string token{};
  // A PEM file of the certificates to trust, which turns TLS on. Empty means $TREADLE_CA_FILE.
  std::string ca_file{};
  // How long a call waits for a daemon that has gone away.
  absl::Duration outage_limit = absl::Seconds(30);
};

// What becomes of an item that still fails after its retries.
enum class OnError : uint8_t {
  kFail,    // It fails the job.
  kSkip,    // It is left out.
  kReturn,  // Its failure stands in for its value. Not for a MapReduce.
};

struct JobOptions {
  // A label for listings. Empty means the function's name.
  std::string name{};
  // Anything of the caller's, up to 64 KiB. It comes back in JobStatus.
  Json meta{};
  // The result queue that the job joins when it finishes.
  std::string queue = "default";
  // Higher runs first.
  int32_t priority = 0;
  // How long each attempt may run; and each item.
  absl::Duration timeout = absl::InfiniteDuration();
  absl::Duration item_timeout = absl::InfiniteDuration();
  // Further tries for a call, or for each item.
  uint32_t retries = 0;
  OnError on_error = OnError::kFail;
  // With kSkip or kReturn, the job fails when more items than this have failed.
  std::optional<uint64_t> max_errors{};
  // Submitting the same job under the same id returns the first. Empty means a random one, which
  // covers the client's own resending. A submission that ends in kDeadlineExceeded or kUnavailable
  // may have been stored, so set this if you would repeat it.
  std::string request_id{};
  // Any text. It makes `treadle.current().random` repeatable.
  std::string seed{};
  // Run in an engine with no other job, at the cost of starting one.
  bool isolated = false;
  // How many items may be under way at once. Zero means one for each worker; or 100, if the
  // function is a coroutine function.
  uint32_t concurrency = 0;
};

// The names of a MapReduce's functions.
struct MapReduceFunctions {
  // Yields (key, value) pairs for an item.
  std::string mapper{};
  // Folds two of a key's values; may also be "add", "min" or "max". Empty lists them instead.
  std::string combine{};
  // Optional. Gets a key, and the list of its values or of the folded one.
  std::string reduce{};
};

// Copies share one connection, which lasts as long as they, or anything that they returned, do.
class Client {
 public:
  // Fails with kUnavailable if no daemon has answered by the deadline.
  static absl::StatusOr<Client> Connect(const ConnectOptions& options = {},
                                        absl::Time deadline = absl::Now() + absl::Seconds(2));

  // The names of the registered functions, sorted.
  absl::StatusOr<std::vector<std::string>> Functions(absl::Time deadline = kNoDeadline) const;

  // Each of these three returns once the job is safely stored.

  // Calls `function` once. `arguments` is an array, or an object of keyword arguments, or for both
  // {"*": [arguments], ...keywords}; or null for none.
  absl::StatusOr<Job> Submit(std::string_view function, const Json& arguments = nullptr,
                             const JobOptions& options = {},
                             absl::Time deadline = kNoDeadline) const;
  // Calls `function` on each of the array `items`, which is uploaded in parts if it is large.
  absl::StatusOr<Job> Map(std::string_view function, const Json& items,
                          const JobOptions& options = {}, absl::Time deadline = kNoDeadline) const;
  // Maps each of the array `items` to pairs, and groups them by key.
  absl::StatusOr<Job> MapReduce(const MapReduceFunctions& functions, const Json& items,
                                const JobOptions& options = {},
                                absl::Time deadline = kNoDeadline) const;

  // The job with this id, whoever submitted it.
  absl::StatusOr<Job> FindJob(std::string_view id, absl::Time deadline = kNoDeadline) const;

  // A new consumer of `queue`, which holds each job that it takes for at most `lease`.
  ResultQueue Results(std::string_view queue = "default",
                      absl::Duration lease = absl::InfiniteDuration()) const;

 private:
  explicit Client(std::shared_ptr<const detail::Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<const detail::Connection> connection_;
};

}  // namespace treadle
