#include "src/transport.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace treadle::detail {
namespace {

absl::Status FromGrpc(const grpc::Status& status) {
  // Only a daemon that is stopping cancels a call that is still being read.
  if (status.error_code() == grpc::StatusCode::CANCELLED) {
    return absl::UnavailableError(status.error_message());
  }
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

// The asynchronous API, with one operation at a time. A blocking call has a single deadline, which
// ends it; and ending a TakeResults would give back the jobs that it holds.
class GrpcRpc final : public Rpc {
 public:
  GrpcRpc(grpc::GenericStub& stub, std::string_view method, const std::string& token)
      : path_(absl::StrCat("/treadle.v1.JobService/", method)) {
    if (!token.empty()) context_.AddMetadata("authorization", "Bearer " + token);
    stream_ = stub.PrepareCall(&context_, path_, &completions_);
    stream_->StartCall(this);
  }

  ~GrpcRpc() override {
    if (!outcome_) {
      context_.TryCancel();
      outbox_.clear();
      while (!outcome_) Advance(absl::InfiniteFuture());
    }
    completions_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; completions_.Next(&tag, &ok);) {
    }
  }

  void Send(std::string_view message, bool last) override {
    const grpc::Slice slice(message.data(), message.size());
    outbox_.emplace_back(&slice, 1);
    closing_ = last;
  }

  absl::StatusOr<std::optional<std::string>> Receive(absl::Time deadline) override {
    while (!outcome_) {
      if (!Advance(deadline)) return absl::DeadlineExceededError("the deadline has passed");
      if (std::exchange(received_, false)) return TakeResponse();
    }
    if (!outcome_->ok()) return *outcome_;
    return std::nullopt;
  }

 private:
  enum class Operation : uint8_t { kNone, kStart, kWrite, kRead, kFinish };

  // Completes one operation, unless the deadline comes first.
  bool Advance(absl::Time deadline) {
    if (pending_ == Operation::kNone) pending_ = Begin();
    void* tag = nullptr;
    bool ok = false;
    // gRPC takes a time before 1970 for no deadline.
    const auto until = absl::ToChronoTime(std::max(deadline, absl::Now()));
    if (completions_.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) return false;

    const Operation done = std::exchange(pending_, Operation::kNone);
    if (done == Operation::kFinish) {
      outcome_ = FromGrpc(status_);
    } else if (done == Operation::kRead) {
      received_ = ok;
      drained_ = !ok;
    } else if (!ok) {
      outbox_.clear();  // The call is over, and reading on finds out why.
    }
    return true;
  }

  Operation Begin() {
    if (drained_) {
      stream_->Finish(&status_, this);
      return Operation::kFinish;
    }
    if (outbox_.empty()) {
      stream_->Read(&response_, this);
      return Operation::kRead;
    }
    request_.Swap(&outbox_.front());
    outbox_.pop_front();
    grpc::WriteOptions options;
    if (closing_ && outbox_.empty()) options.set_last_message();
    stream_->Write(request_, options, this);
    return Operation::kWrite;
  }

  absl::StatusOr<std::optional<std::string>> TakeResponse() {
    std::vector<grpc::Slice> slices;
    if (const grpc::Status status = response_.Dump(&slices); !status.ok()) return FromGrpc(status);
    std::string bytes;
    bytes.reserve(response_.Length());
    for (const grpc::Slice& slice : slices) {
      bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
    }
    response_.Clear();
    return std::optional(std::move(bytes));
  }

  const std::string path_;
  grpc::CompletionQueue completions_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;  // It lives in `context_`'s call.

  Operation pending_ = Operation::kStart;
  std::deque<grpc::ByteBuffer> outbox_;
  bool closing_ = false;
  bool received_ = false;
  bool drained_ = false;
  std::optional<absl::Status> outcome_;

  // gRPC's while an operation is pending.
  grpc::ByteBuffer request_;
  grpc::ByteBuffer response_;
  grpc::Status status_;
};

class GrpcTransport final : public Transport {
 public:
  GrpcTransport(const std::shared_ptr<grpc::Channel>& channel, std::string token)
      : stub_(channel), token_(std::move(token)) {}

  std::unique_ptr<Rpc> Start(std::string_view method) override {
    return std::make_unique<GrpcRpc>(stub_, method, token_);
  }

 private:
  grpc::GenericStub stub_;
  const std::string token_;
};

}  // namespace

std::unique_ptr<Transport> Transport::Create(const std::string& target, std::string token,
                                             const std::string& certificates) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(64 << 20);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  // Otherwise a new client inherits the backoff of an older one to the same address.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Notices a daemon whose host has vanished in the middle of a long wait.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  const auto credentials = certificates.empty()
                               ? grpc::InsecureChannelCredentials()
                               : grpc::SslCredentials({.pem_root_certs = certificates});
  return std::make_unique<GrpcTransport>(grpc::CreateCustomChannel(target, credentials, arguments),
                                         std::move(token));
}

}  // namespace treadle::detail
