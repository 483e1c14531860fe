// OpenStream: one end of a stream. Destroying the call leaves the stream.
#include "server/api/handlers/handler.h"
#include "server/api/handlers/handlers.h"

namespace treadle::api {
namespace {

class StreamCall final : public Handler<v1::OpenStreamRequest, v1::OpenStreamResponse> {
 public:
  using Handler::Handler;
  ~StreamCall() override { Leave(); }

  void CloseRequests() override {
    Handler::CloseRequests();
    Leave();
  }
  bool is_nonblocking() const override { return true; }

 private:
  bool is_subscriber() const override { return true; }

  absl::Status OnRequest(v1::OpenStreamRequest request) override {
    if (requests_closed_) return absl::OkStatus();
    if (relay_ == nullptr) {
      ABSL_RETURN_IF_ERROR(Enter(request.stream_id()));
    }
    return relay_->Send(side_, std::move(*request.mutable_news()));
  }

  absl::StatusOr<Flow> OnPoll(v1::OpenStreamResponse& response) override {
    const Then when_empty = requests_closed_ ? Then::kEnd : Then::kWait;
    if (relay_ == nullptr) return Flow{.then = when_empty};
    if (!std::exchange(named_, true)) response.set_stream_id(id_);
    const bool more = relay_->Collect(side_, response);
    return Flow{.send = response.ByteSizeLong() != 0, .then = more ? Then::kPollAgain : when_empty};
  }

  absl::Status Enter(const std::string& id) {
    if (backend().info.registered_only()) {
      return absl::PermissionDeniedError("the daemon has --registered-only, so it has no streams");
    }
    side_ = id.empty() ? StreamRelay::kOpener : StreamRelay::kJoiner;
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<StreamRelay> relay,
                          id.empty() ? std::make_shared<StreamRelay>() : backend().relays.Find(id));
    ABSL_RETURN_IF_ERROR(relay->Enter(side_, context_.wake));
    relay_ = relay;
    id_ = id.empty() ? backend().relays.Add(relay) : id;
    return absl::OkStatus();
  }

  void Leave() {
    if (relay_ == nullptr) return;
    if (side_ == StreamRelay::kOpener) backend().relays.Remove(id_);
    relay_->Leave(side_);
  }

  std::shared_ptr<StreamRelay> relay_;
  StreamRelay::Side side_ = StreamRelay::kOpener;
  std::string id_;
  bool named_ = false;
  const coordinator::Notifier::Subscription closing_{
      backend().coordinator.notifier(),
      {coordinator::Notifier::kOnlyClosing},
      [this](store::JobId, const store::Summary*) { context_.wake(); }};
};

}  // namespace

std::unique_ptr<Call> OpenStream(CallContext context) {
  return std::make_unique<StreamCall>(std::move(context));
}

}  // namespace treadle::api
