#include "server/api/exchange.h"

#include <map>
#include <mutex>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/api/session.h"
#include "server/api/stream_end.h"
#include "server/api/validation.h"

namespace treadle::api {
namespace {

using Then = Step::Then;
using Wake = std::function<void()>;

constexpr Step kNothingYet{.then = Then::kWait};

absl::Status Parse(std::string_view bytes, google::protobuf::MessageLite& message) {
  ABSL_RETURN_IF_ERROR(CheckLimit("the request", bytes.size(), kMaxMessageBytes));
  return message.ParseFromString(bytes) ? absl::OkStatus()
                                        : absl::InvalidArgumentError("the request is malformed");
}

absl::Status Unasked() { return absl::InvalidArgumentError("the call ended without a request"); }

absl::Status TooEager() {
  return absl::FailedPreconditionError("the call takes no other request now");
}

// What another thread answers, perhaps after the exchange has gone.
class Answer {
 public:
  explicit Answer(Wake wake) : wake_(std::move(wake)) {}

  void Give(absl::StatusOr<std::string> response) {
    if (const std::scoped_lock lock(mutex_); true) response_ = std::move(response);
    wake_();
  }

  absl::StatusOr<Step> Take(std::string& response, Then then) {
    const std::scoped_lock lock(mutex_);
    if (!response_) return kNothingYet;
    ABSL_ASSIGN_OR_RETURN(response, *std::exchange(response_, std::nullopt));
    return Step{.send = true, .then = then};
  }

 private:
  const Wake wake_;
  std::mutex mutex_;
  std::optional<absl::StatusOr<std::string>> response_;
};

template <typename Request, typename Response>
class Unary final : public Exchange {
 public:
  Unary(Backend& backend, Wake wake)
      : backend_(backend), answer_(std::make_shared<Answer>(std::move(wake))) {}

  absl::Status Take(std::string_view request) override {
    if (std::exchange(asked_, true)) return TooEager();
    const auto messages = std::make_shared<std::pair<Request, Response>>();
    ABSL_RETURN_IF_ERROR(Parse(request, messages->first));
    const Backend::Done done = [messages, answer = answer_](const absl::Status& status) {
      status.ok() ? answer->Give(messages->second.SerializeAsString()) : answer->Give(status);
    };
    if constexpr (std::is_same_v<Request, v1::SubmitJobsRequest>) {
      backend_.Serve(messages->first, messages->second, done, is_alone_);
    } else {
      backend_.Serve(messages->first, messages->second, done);
    }
    return absl::OkStatus();
  }

  void Close() override {
    if (!asked_) answer_->Give(Unasked());
  }

  void NoteAlone() override { is_alone_ = true; }
  bool only_passes_on() const override { return true; }

  absl::StatusOr<Step> Next(std::string& response) override {
    return answer_->Take(response, Then::kEnd);
  }

 private:
  Backend& backend_;
  const std::shared_ptr<Answer> answer_;
  bool asked_ = false;
  bool is_alone_ = false;
};

template <typename Response>
absl::StatusOr<Step> Pull(Feed<Response>& feed, const coordinator::Hub& hub, std::string& bytes) {
  // Read first: a hub that closes later wakes the feed for one more look.
  const bool last_look = hub.closed();
  Response response;
  ABSL_ASSIGN_OR_RETURN(Step step, feed.Next(response));
  if (step.send) bytes = response.SerializeAsString();
  if (last_look && step.then == Then::kWait) step.then = Then::kStop;
  return step;
}

FeedContext ContextOf(Backend& backend, Wake wake) {
  return {.store = backend.store(),
          .hub = backend.coordinator().hub(),
          .mark_read = backend.ReadMarker(),
          .wake = std::move(wake)};
}

template <typename Request, typename Response>
class Stream final : public Exchange {
 public:
  Stream(Backend& backend, Wake wake) : context_(ContextOf(backend, std::move(wake))) {}

  absl::Status Take(std::string_view request) override {
    if (feed_ != nullptr) return TooEager();
    ABSL_RETURN_IF_ERROR(Parse(request, request_));
    feed_ = MakeFeed(request_, context_);
    return absl::OkStatus();
  }

  void Close() override { closed_ = true; }
  bool only_passes_on() const override { return feed_ != nullptr && feed_->only_passes_on(); }

  absl::StatusOr<Step> Next(std::string& response) override {
    if (feed_ != nullptr) return Pull(*feed_, context_.hub, response);
    return closed_ ? absl::StatusOr<Step>(Unasked()) : kNothingYet;
  }

 private:
  const FeedContext context_;
  Request request_;
  std::unique_ptr<Feed<Response>> feed_;
  bool closed_ = false;
};

// `Kind` is a feed that has Take() and Close().
template <typename Kind, typename Request>
class TwoWay final : public Exchange {
 public:
  TwoWay(Backend& backend, Wake wake)
      : hub_(backend.coordinator().hub()), feed_(backend, ContextOf(backend, std::move(wake))) {}

  absl::Status Take(std::string_view bytes) override {
    Request request;
    ABSL_RETURN_IF_ERROR(Parse(bytes, request));
    feed_.Take(std::move(request));
    return absl::OkStatus();
  }
  void Close() override { feed_.Close(); }
  absl::StatusOr<Step> Next(std::string& response) override { return Pull(feed_, hub_, response); }

 private:
  const coordinator::Hub& hub_;
  Kind feed_;
};

class UploadExchange final : public Exchange {
 public:
  UploadExchange(Backend& backend, const Wake& /*wake*/) : backend_(backend) {}

  absl::Status Take(std::string_view bytes) override {
    if (response_.has_value()) return TooEager();
    v1::UploadBlobRequest request;
    v1::UploadBlobResponse response;
    ABSL_RETURN_IF_ERROR(Parse(bytes, request));
    ABSL_RETURN_IF_ERROR(backend_.Upload(request, upload_, response));
    if (request.last()) response_ = response.SerializeAsString();
    return absl::OkStatus();
  }
  void Close() override { closed_ = true; }

  absl::StatusOr<Step> Next(std::string& response) override {
    if (!response_) return closed_ ? absl::StatusOr<Step>(UnfinishedUploadError()) : kNothingYet;
    response = *response_;
    return Step{.send = true};
  }

 private:
  Backend& backend_;
  std::unique_ptr<store::Blobs::Upload> upload_;
  std::optional<std::string> response_;
  bool closed_ = false;
};

class TakeExchange final : public Exchange {
 public:
  TakeExchange(Backend& backend, Wake wake)
      : coordinator_(backend.coordinator()),
        consumer_(backend.NewConsumer()),
        answer_(std::make_shared<Answer>(std::move(wake))) {}
  ~TakeExchange() override { coordinator_.Leave(consumer_); }

  absl::Status Take(std::string_view bytes) override {
    if (std::exchange(asked_, true)) return TooEager();
    v1::TakeResultsRequest request;
    ABSL_RETURN_IF_ERROR(Parse(bytes, request));
    ABSL_ASSIGN_OR_RETURN(coordinator::Take take, CheckTake(request, consumer_));
    take.reply = [answer = answer_](const absl::StatusOr<v1::TakeResultsResponse>& response) {
      response.ok() ? answer->Give(response->SerializeAsString()) : answer->Give(response.status());
    };
    return coordinator_.TakeResult(std::move(take)) ? absl::OkStatus() : wire::StoppingError();
  }
  void Close() override { closed_ = true; }

  absl::StatusOr<Step> Next(std::string& response) override {
    if (closed_) return Step{};
    ABSL_ASSIGN_OR_RETURN(const Step step, answer_->Take(response, Then::kWait));
    if (step.send) asked_ = false;
    return step;
  }

 private:
  coordinator::Coordinator& coordinator_;
  const uint64_t consumer_;
  const std::shared_ptr<Answer> answer_;
  bool asked_ = false;
  bool closed_ = false;
};

template <typename Kind>
std::unique_ptr<Exchange> Make(Backend& backend, const Wake& wake) {
  return std::make_unique<Kind>(backend, wake);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-macro-parentheses): `Kind` is a template.
#define TREADLE_METHOD(Kind, Name) {#Name, Make<Kind<v1::Name##Request, v1::Name##Response>>}

absl::StatusOr<std::unique_ptr<Exchange>> Exchange::Start(const std::string& method,
                                                          Backend& backend, const Wake& wake) {
  static const std::map<std::string, std::unique_ptr<Exchange> (*)(Backend&, const Wake&)> kMethods{
      TREADLE_METHOD(Unary, GetServerInfo),
      TREADLE_METHOD(Unary, SubmitJobs),
      TREADLE_METHOD(Unary, GetJob),
      TREADLE_METHOD(Unary, ListJobs),
      TREADLE_METHOD(Unary, CancelJob),
      TREADLE_METHOD(Unary, RetryJob),
      TREADLE_METHOD(Unary, SettleDeliveries),
      TREADLE_METHOD(Unary, MarkRead),
      TREADLE_METHOD(Unary, AckJob),
      TREADLE_METHOD(Unary, NackJob),
      TREADLE_METHOD(Unary, SetQueuePaused),
      TREADLE_METHOD(Unary, GetActivity),
      TREADLE_METHOD(Unary, ExplainJob),
      TREADLE_METHOD(Unary, GetLoad),
      TREADLE_METHOD(Stream, WatchJobs),
      TREADLE_METHOD(Stream, ReadResult),
      TREADLE_METHOD(Stream, ReadErrors),
      TREADLE_METHOD(Stream, ReadLog),
      TREADLE_METHOD(Stream, DownloadBlob),
      TREADLE_METHOD(Unary, FindFiles),
      {"UploadBlob", Make<UploadExchange>},
      {"OpenSession", Make<TwoWay<Session, v1::OpenSessionRequest>>},
      {"OpenStream", Make<TwoWay<StreamEnd, v1::OpenStreamRequest>>},
      {"TakeResults", Make<TakeExchange>}};
  const auto found = kMethods.find(method);
  if (found != kMethods.end()) return found->second(backend, wake);
  return absl::UnimplementedError(
      absl::StrCat("there is no method '", absl::CHexEscape(method.substr(0, kMaxNameBytes)), "'"));
}

}  // namespace treadle::api
