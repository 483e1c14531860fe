// Calls that ride out the daemon's restarts. They are repeated, so each must be safe to repeat.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "src/transport.h"
#include "treadle/v1/service.pb.h"

namespace treadle::detail {

using Message = google::protobuf::MessageLite;

// Returns false if the call has ended well instead.
absl::StatusOr<bool> Receive(Rpc& rpc, Message& response, absl::Time deadline);

// Thread-safe.
class Connection {
 public:
  Connection(std::unique_ptr<Transport> transport, std::string address, absl::Duration outage_limit)
      : transport_(std::move(transport)),
        address_(std::move(address)),
        outage_limit_(outage_limit) {}

  // A call that is not repeated.
  std::unique_ptr<Rpc> Start(std::string_view method) const { return transport_->Start(method); }

  absl::Status Call(std::string_view method, const Message& request, Message& response,
                    absl::Time deadline) const;
  absl::StatusOr<v1::GetServerInfoResponse> ServerInfo(absl::Time deadline) const;
  // Returns the blob's id.
  absl::StatusOr<std::string> Upload(std::string_view bytes, absl::Time deadline) const;
  // Appends what `bytes` still lacks of the range, so it can go on after an error.
  absl::Status Download(const v1::BlobRange& range, std::string& bytes, absl::Time deadline) const;

  // Fails with kUnavailable if the daemon has not answered by then.
  absl::Status AwaitDaemon(absl::Time until, bool is_outage = false) const;
  // Succeeds if `error` was an outage that is now over, so that the call is worth repeating.
  absl::Status RideOut(const absl::Status& error, absl::Time deadline) const;

 private:
  absl::Status Repeat(std::string_view method, absl::FunctionRef<void(Rpc&)> send,
                      Message& response, absl::Time deadline) const;

  const std::unique_ptr<Transport> transport_;
  const std::string address_;
  const absl::Duration outage_limit_;
};

// The responses of a streaming method. For one thread at a time.
class Feed {
 public:
  // `request` is sent afresh after each outage, so the caller keeps it saying where to go on. All
  // three must outlive this.
  Feed(const Connection& connection, std::string_view method, const Message& request)
      : connection_(connection), method_(method), request_(request) {}

  // Returns false at the end. It can be called again after an error.
  absl::StatusOr<bool> Next(Message& response, absl::Time deadline);
  // Has Next() send the request again.
  void Reopen() { rpc_.reset(); }

 private:
  const Connection& connection_;
  const std::string_view method_;
  const Message& request_;
  std::unique_ptr<Rpc> rpc_;
};

}  // namespace treadle::detail
