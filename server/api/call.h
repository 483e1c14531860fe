// One call of JobService, as a transport sees it: a state machine that takes requests and gives
// responses. The transports are grpc_service.cc, local_connection.cc and web/json_api.cc.
//
// A transport gives the call each request, and then polls it. It polls again when the call says so
// or wakes it, but only once the last response has been sent. So a slow client holds no more than
// one response in memory.
#pragma once

#include <google/protobuf/message.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/api/backend.h"

namespace treadle::api {

// Where a response is cut, so that with its last entry it stays under gRPC's default limit.
inline constexpr size_t kResponseTarget = size_t{1} << 20;
// Clients of gRPC drop a status whose text, once escaped, passes 8 KiB.
inline constexpr size_t kMaxErrorBytes = 2000;

// Each may do all that those before it may.
enum class Role : uint8_t {
  kDashboard,  // It may look at jobs and cancel them, but gets no result and runs no code.
  kClient,
  kOwner,  // It is on a unix socket, with the daemon's user id. Its jobs may name their Python.
};

struct CallContext {
  Backend& backend;
  Role role = Role::kDashboard;
  // Asks for a poll. Any thread may call it, also after the call has gone. It must not block.
  std::function<void()> wake;
  // The thread that brings the request has nothing else to do until the response.
  bool is_alone = false;
};

// What has come of a poll.
struct Flow {
  enum class Then : uint8_t { kPollAgain, kWait, kEnd };

  bool send = false;  // There is a response.
  Then then = Then::kWait;
};

// One thread at a time. An error ends the call, and destroying it cancels it.
class Call {
 public:
  using Decode = absl::FunctionRef<absl::Status(google::protobuf::Message& request)>;
  using Encode = absl::FunctionRef<void(google::protobuf::Message& response)>;

  virtual ~Call() = default;

  // Takes the request that `decode` fills in. That is an error unless it expects one.
  virtual absl::Status Receive(Decode decode) = 0;
  virtual bool expects_request() const = 0;
  // No request will follow.
  virtual void CloseRequests() = 0;
  // Calls `encode` if there is a response.
  virtual absl::StatusOr<Flow> Poll(Encode encode) = 0;

  // Whether the methods above would now return without waiting for the disk or the coordinator.
  // Any thread may then call them, even from within `wake`, which saves waking another.
  virtual bool is_nonblocking() const { return false; }
};

}  // namespace treadle::api
