// Carries serialized messages to the daemon's JobService. Nothing else includes gRPC.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace treadle::detail {

// For how long the daemon had been silent when a call was given up with this error; mostly zero.
absl::Duration SilenceBefore(const absl::Status& error);
// Whether the daemon had no room for the connection, and so has not read the request.
bool IsRefusal(const absl::Status& error);

// One call, of any shape. Destroying it cancels it. For one thread at a time.
class Rpc {
 public:
  virtual ~Rpc() = default;

  // Queues a request, which Receive() sends.
  virtual void Send(std::string_view message, bool last) = 0;
  // The next response; or nothing, or the error, once the call has ended. Missing the deadline
  // leaves the call as it was. kUnavailable means that the daemon is away.
  virtual absl::StatusOr<std::optional<std::string>> Receive(absl::Time deadline) = 0;
};

// Thread-safe. It connects on demand, and again after an outage. While it is in use it probes the
// daemon, and fails the calls on a connection that is silent, well within `outage_limit`.
class Transport {
 public:
  // Without `certificates` there is no TLS.
  static std::unique_ptr<Transport> Create(const std::string& target, std::string token,
                                           const std::string& certificates,
                                           absl::Duration outage_limit);
  virtual ~Transport() = default;

  virtual std::unique_ptr<Rpc> Start(std::string_view method) = 0;
};

}  // namespace treadle::detail
