// Makes calls of the handlers that have one request and one response.
#pragma once

#include <memory>
#include <utility>

#include "server/api/handlers/handler.h"
#include "server/api/handlers/handlers.h"

namespace treadle::api {

template <typename Request, typename Response>
class UnaryCall final : public SingleRequestHandler<Request, Response> {
 public:
  UnaryCall(CallContext context, std::function<AnswersLater<Request, Response>> handler)
      : UnaryCall::SingleRequestHandler(std::move(context)), handler_(std::move(handler)) {}

  bool is_nonblocking() const override { return !this->expects_request_; }

 private:
  // It lasts until the handler is done, even if the call is cancelled.
  struct Shared : PendingResponse<Response> {
    using PendingResponse<Response>::PendingResponse;

    Request request;
    Response response;
  };

  absl::Status Begin() override {
    shared_ = std::make_shared<Shared>(this->context_.wake);
    shared_->request = std::move(this->request_);
    return handler_(this->context_, shared_->request, shared_->response,
                    [it = shared_](const absl::Status& status) {
                      status.ok() ? it->Give(std::move(it->response)) : it->Give(status);
                    });
  }

  absl::StatusOr<Flow> Next(Response& response) override {
    return shared_->Take(response, Then::kEnd);
  }

  const std::function<AnswersLater<Request, Response>> handler_;
  std::shared_ptr<Shared> shared_;
};

template <typename Request, typename Response>
std::function<StartsCall> Unary(AnswersLater<Request, Response>* handler) {
  return [handler](CallContext context) {
    return std::make_unique<UnaryCall<Request, Response>>(std::move(context), handler);
  };
}

template <typename Request, typename Response>
std::function<StartsCall> Unary(Answers<Request, Response>* handler) {
  const auto answer = [handler](const CallContext& context, const Request& request,
                                Response& response, const coordinator::Done& done) {
    done(handler(context.backend, request, response));
    return absl::OkStatus();
  };
  return [answer](CallContext context) {
    return std::make_unique<UnaryCall<Request, Response>>(std::move(context), answer);
  };
}

}  // namespace treadle::api
