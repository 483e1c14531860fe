#include "src/transport.h"

#include <arpa/inet.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "treadle/v1/error.pb.h"

namespace treadle::detail {
namespace {

constexpr std::string_view kSilenceUrl = "treadle/silence";
constexpr std::string_view kRefusedUrl = "treadle/refused";
constexpr absl::Duration kShortestSilence = absl::Seconds(1);
// A probe is awaited in steps, so that a pause of this process counts as one at most.
constexpr absl::Duration kProbeStep = absl::Milliseconds(50);
// gRPC ends no call while a write is stuck, not even a cancelled one.
constexpr absl::Duration kStuckCheck = absl::Milliseconds(250);

// How a proxy passes on the loss of its daemon.
bool IsCutOff(const grpc::Status& status) {
  return (status.error_code() == grpc::StatusCode::INTERNAL ||
          status.error_code() == grpc::StatusCode::UNKNOWN) &&
         (absl::StrContains(status.error_message(), "RST_STREAM") ||
          absl::StrContains(status.error_message(), "Stream removed"));
}

bool IsLoopback(std::string_view target) {
  const std::string name = absl::AsciiStrToLower(target.substr(0, target.rfind(':')));
  std::string_view bare = absl::StripSuffix(absl::StripPrefix(name, "["), "]");
  bare = absl::StripPrefix(absl::StripSuffix(bare, "."), "::ffff:");
  const std::string host(bare);
  if (in_addr v4{}; inet_pton(AF_INET, host.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == 127 || v4.s_addr == 0;
  }
  if (in6_addr v6{}; inet_pton(AF_INET6, host.c_str(), &v6) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&v6) || IN6_IS_ADDR_UNSPECIFIED(&v6);
  }
  return host == "localhost" || host.ends_with(".localhost");
}

// A gRPC channel, and the calls on it. Thread-safe.
class Channel {
 public:
  explicit Channel(std::shared_ptr<grpc::Channel> channel) : stub_(std::move(channel)) {}

  grpc::GenericStub& stub() { return stub_; }

  void Add(grpc::ClientContext& call) {
    const std::scoped_lock lock(mutex_);
    calls_.insert(&call);
    if (!failure_.ok()) call.TryCancel();
  }

  void Remove(grpc::ClientContext& call) {
    const std::scoped_lock lock(mutex_);
    calls_.erase(&call);
  }

  bool HasCalls() const {
    const std::scoped_lock lock(mutex_);
    return !calls_.empty();
  }

  // Ends its calls, and any later ones.
  void Fail(absl::Status failure) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::move(failure);
    for (grpc::ClientContext* call : calls_) call->TryCancel();
  }

  absl::Status failure() const {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 private:
  grpc::GenericStub stub_;

  mutable std::mutex mutex_;
  std::set<grpc::ClientContext*> calls_;
  absl::Status failure_;
};

absl::Status FromGrpc(const grpc::Status& status) {
  // Only a daemon that is stopping cancels a call that is still being read.
  if (status.error_code() == grpc::StatusCode::CANCELLED || IsCutOff(status)) {
    return absl::UnavailableError(status.error_message());
  }
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

bool WasRefused(const grpc::ClientContext& call) {
  const auto& trailers = call.GetServerTrailingMetadata();
  const auto found = trailers.find("treadle-error-bin");
  v1::ErrorDetail detail;
  return found != trailers.end() &&
         detail.ParseFromString(std::string_view(found->second.data(), found->second.size())) &&
         detail.reason() == v1::ErrorDetail::REASON_CONNECTION_REFUSED;
}

// The asynchronous API, with one operation at a time. A blocking call has a single deadline, which
// ends it; and ending a TakeResults would give back the jobs that it holds.
class GrpcRpc final : public Rpc {
 public:
  GrpcRpc(std::shared_ptr<Channel> channel, std::string path, const std::string& token)
      : channel_(std::move(channel)), path_(std::move(path)) {
    if (!token.empty()) context_.AddMetadata("authorization", "Bearer " + token);
    stream_ = channel_->stub().PrepareCall(&context_, path_, &completions_);
    stream_->StartCall(this);
    channel_->Add(context_);
  }

  // Returns whether it has ended by then.
  bool Cancel(absl::Time deadline) {
    if (!outcome_) context_.TryCancel();
    outbox_.clear();
    while (!outcome_) {
      if (!Advance(deadline)) return false;
    }
    return true;
  }

  ~GrpcRpc() override {
    channel_->Remove(context_);
    Cancel(absl::InfiniteFuture());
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
      if (!Advance(std::min(deadline, absl::Now() + kStuckCheck))) {
        if (absl::Status failure = channel_->failure(); !failure.ok()) return failure;
        if (absl::Now() < deadline) continue;
        return absl::DeadlineExceededError("the deadline has passed");
      }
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
      const absl::Status failure = channel_->failure();
      outcome_ = status_.ok() || failure.ok() ? FromGrpc(status_) : failure;
      if (WasRefused(context_)) outcome_->SetPayload(kRefusedUrl, absl::Cord());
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

  const std::shared_ptr<Channel> channel_;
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

// Leaves a call that is stuck to a thread, so that its caller can go on.
class OwnedRpc final : public Rpc {
 public:
  OwnedRpc(std::shared_ptr<Channel> channel, std::string path, const std::string& token)
      : rpc_(std::make_unique<GrpcRpc>(std::move(channel), std::move(path), token)) {}

  ~OwnedRpc() override {
    if (rpc_->Cancel(absl::Now() + kProbeStep)) return;
    std::thread([rpc = std::move(rpc_)]() mutable { rpc.reset(); }).detach();
  }

  void Send(std::string_view message, bool last) override { rpc_->Send(message, last); }
  absl::StatusOr<std::optional<std::string>> Receive(absl::Time deadline) override {
    return rpc_->Receive(deadline);
  }

 private:
  std::unique_ptr<GrpcRpc> rpc_;
};

class GrpcTransport final : public Transport {
 public:
  GrpcTransport(std::string target, std::string token, const std::string& certificates,
                absl::Duration outage_limit)
      : target_(std::move(target)),
        token_(std::move(token)),
        credentials_(certificates.empty() ? grpc::InsecureChannelCredentials()
                                          : grpc::SslCredentials({.pem_root_certs = certificates})),
        channel_(Open()),
        watcher_([this, outage_limit](const std::stop_token& stop) {
          Watch(std::max(outage_limit, kShortestSilence), stop);
        }) {}

  std::unique_ptr<Rpc> Start(std::string_view method) override {
    std::unique_lock lock(mutex_);
    was_used_ = true;
    std::shared_ptr<Channel> channel = channel_;
    lock.unlock();
    return std::make_unique<OwnedRpc>(std::move(channel),
                                      absl::StrCat("/treadle.v1.JobService/", method), token_);
  }

 private:
  std::shared_ptr<Channel> Open() const {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(64 << 20);
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
    // In spite of its name, this is how long one try to connect may take.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
    arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 500);
    // Otherwise a new client inherits the backoff of an older one to the same address.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, IsLoopback(target_) ? 0 : 1);
    return std::make_shared<Channel>(grpc::CreateCustomChannel(target_, credentials_, arguments));
  }

  // Where a new connection may help, half of the limit is left for that.
  void Watch(absl::Duration limit, const std::stop_token& stop) {
    const absl::Duration interval = std::min(limit / 6, absl::Seconds(2));
    const absl::Duration patience =
        target_.starts_with("unix:")
            ? limit - interval
            : std::clamp(limit / 3, kShortestSilence - interval, absl::Seconds(10));
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex_);
    while (!stopped.wait_for(lock, stop, absl::ToChronoMilliseconds(interval),
                             [&] { return stop.stop_requested(); })) {
      const std::shared_ptr<Channel> channel = channel_;
      if (!std::exchange(was_used_, false) && !channel->HasCalls()) continue;
      lock.unlock();
      const bool answers = Answers(channel, patience, stop);
      lock.lock();
      if (answers) continue;
      channel_ = Open();
      absl::Status silence = absl::UnavailableError("it has not replied");
      silence.SetPayload(kSilenceUrl, absl::Cord(absl::FormatDuration(interval + patience)));
      channel->Fail(std::move(silence));
    }
  }

  // An error will do, since the calls then get one too. A proxy would answer HTTP/2's pings itself.
  static bool Answers(const std::shared_ptr<Channel>& channel, absl::Duration patience,
                      const std::stop_token& stop) {
    OwnedRpc probe(channel, "/grpc.health.v1.Health/Check", "");
    probe.Send("", /*last=*/true);
    for (; patience > absl::ZeroDuration(); patience -= kProbeStep) {
      const absl::Status status = probe.Receive(absl::Now() + kProbeStep).status();
      if (!absl::IsDeadlineExceeded(status) || stop.stop_requested()) return true;
    }
    return false;
  }

  const std::string target_;
  const std::string token_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;

  std::mutex mutex_;
  std::shared_ptr<Channel> channel_;
  bool was_used_ = false;

  std::jthread watcher_;
};

}  // namespace

bool IsRefusal(const absl::Status& error) { return error.GetPayload(kRefusedUrl).has_value(); }

absl::Duration SilenceBefore(const absl::Status& error) {
  const std::string text(error.GetPayload(kSilenceUrl).value_or(absl::Cord()));
  absl::Duration silence;
  return absl::ParseDuration(text, &silence) ? silence : absl::ZeroDuration();
}

std::unique_ptr<Transport> Transport::Create(const std::string& target, std::string token,
                                             const std::string& certificates,
                                             absl::Duration outage_limit) {
  return std::make_unique<GrpcTransport>(target, std::move(token), certificates, outage_limit);
}

}  // namespace treadle::detail
