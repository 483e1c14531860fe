// The bases of the calls that have a stream of requests or of responses.
#pragma once

#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/api/call.h"
#include "server/concurrent/mutex.h"
#include "server/wire/errors.h"

namespace treadle::api {

using Then = Flow::Then;

// A call with typed messages.
template <typename Request, typename Response>
class Handler : public Call {
 public:
  explicit Handler(CallContext context) : context_(std::move(context)) {}

  absl::Status Receive(Decode decode) final {
    if (!expects_request_)
      return absl::FailedPreconditionError("the call takes no other request now");
    Request request;
    ABSL_RETURN_IF_ERROR(decode(request));
    return OnRequest(std::move(request));
  }
  bool expects_request() const final { return expects_request_; }
  void CloseRequests() override { requests_closed_ = true; }

  absl::StatusOr<Flow> Poll(Encode encode) final {
    if (stopped_) return wire::StoppingError();
    // Read first: a notifier that closes later wakes the call for one more poll.
    const bool is_last_poll = is_subscriber() && context_.backend.coordinator.notifier().closed();
    Response response;
    ABSL_ASSIGN_OR_RETURN(Flow flow, OnPoll(response));
    if (flow.send) encode(response);
    stopped_ = is_last_poll && flow.then == Then::kWait;
    if (stopped_) flow.then = Then::kPollAgain;
    return flow;
  }

 protected:
  virtual absl::Status OnRequest(Request request) = 0;
  virtual absl::StatusOr<Flow> OnPoll(Response& response) = 0;
  // Whether it subscribes to the notifier. If so, it fails instead of waiting once that is closed.
  virtual bool is_subscriber() const { return false; }

  Backend& backend() const { return context_.backend; }

  const CallContext context_;
  bool expects_request_ = true;
  bool requests_closed_ = false;

 private:
  bool stopped_ = false;
};

// A call that has exactly one request.
template <typename Request, typename Response>
class SingleRequestHandler : public Handler<Request, Response> {
 public:
  using Handler<Request, Response>::Handler;

 protected:
  // Both come only once `request_` is set.
  virtual absl::Status Begin() { return absl::OkStatus(); }
  virtual absl::StatusOr<Flow> Next(Response& response) = 0;

  Request request_;

 private:
  absl::Status OnRequest(Request request) final {
    this->expects_request_ = false;
    request_ = std::move(request);
    return Begin();
  }

  absl::StatusOr<Flow> OnPoll(Response& response) final {
    if (!this->expects_request_) return Next(response);
    if (this->requests_closed_)
      return absl::InvalidArgumentError("the call ended without a request");
    return Flow();
  }
};

// A response that another thread gives, perhaps after its call has gone.
template <typename Response>
class PendingResponse {
 public:
  explicit PendingResponse(std::function<void()> wake) : wake_(std::move(wake)) {}

  void Give(absl::StatusOr<Response> response) {
    if (const concurrent::MutexLock lock(mutex_); true) response_ = std::move(response);
    wake_();
  }

  // `then` applies if it has been given.
  absl::StatusOr<Flow> Take(Response& response, Then then) {
    const concurrent::MutexLock lock(mutex_);
    if (!response_) return Flow();
    ABSL_ASSIGN_OR_RETURN(response, *std::exchange(response_, std::nullopt));
    return Flow{.send = true, .then = then};
  }

 private:
  const std::function<void()> wake_;
  concurrent::Mutex mutex_;
  std::optional<absl::StatusOr<Response>> response_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treadle::api
