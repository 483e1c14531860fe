// Carries serialized messages to the daemon's JobService. Nothing else includes gRPC.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace treadle::detail {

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

// Thread-safe. It connects on demand, and again after an outage.
class Transport {
 public:
  // Without `certificates` there is no TLS.
  static std::unique_ptr<Transport> Create(const std::string& target, std::string token,
                                           const std::string& certificates);
  virtual ~Transport() = default;

  virtual std::unique_ptr<Rpc> Start(std::string_view method) = 0;
};

}  // namespace treadle::detail
