// The calls on result queues.
#include <algorithm>

#include "server/api/handlers/handler.h"
#include "server/api/handlers/handlers.h"
#include "server/api/validation.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

// All but its `reply`.
absl::StatusOr<coordinator::Take> CheckTake(const v1::TakeResultsRequest& request,
                                            uint64_t consumer) {
  coordinator::Take take{
      .consumer = consumer,
      .batch_size = std::min<uint32_t>(request.batch_size(), wire::kMaxJobsPerRequest)};
  ABSL_ASSIGN_OR_RETURN(take.queue, CheckQueue(request.queue()));
  ABSL_RETURN_IF_ERROR(wire::CheckSeconds("timeout", request.wait_seconds()));
  ABSL_RETURN_IF_ERROR(wire::CheckSeconds("lease", request.lease_seconds()));
  if (request.has_wait_seconds()) {
    take.give_up = concurrent::Clock::now() + concurrent::Seconds(request.wait_seconds());
  }
  if (request.has_lease_seconds()) take.lease = concurrent::Seconds(request.lease_seconds());
  return take;
}

absl::Status CheckSettlement(const v1::SettleDeliveriesRequest& request) {
  using Asked = v1::SettleDeliveriesRequest;
  ABSL_RETURN_IF_ERROR(
      wire::CheckLimit("the batch", request.job_ids_size(), wire::kMaxJobsPerRequest, "jobs"));
  ABSL_RETURN_IF_ERROR(wire::CheckArgument(
      request.action() != Asked::ACTION_UNSPECIFIED && Asked::Action_IsValid(request.action()),
      "the action is unknown"));
  ABSL_RETURN_IF_ERROR(wire::CheckArgument(request.tokens_size() == request.job_ids_size() &&
                                               std::ranges::count(request.tokens(), 0) == 0,
                                           "each job needs its token"));
  return wire::CheckSeconds(request.action() == Asked::ACTION_RENEW ? "lease" : "delay",
                            request.seconds());
}

class TakeCall final : public Handler<v1::TakeResultsRequest, v1::TakeResultsResponse> {
 public:
  using Handler::Handler;
  ~TakeCall() override { backend().coordinator.Leave(consumer_); }

  bool is_nonblocking() const override { return true; }

 private:
  using Pending = PendingResponse<v1::TakeResultsResponse>;

  absl::Status OnRequest(v1::TakeResultsRequest request) override {
    ABSL_ASSIGN_OR_RETURN(coordinator::Take take, CheckTake(request, consumer_));
    take.reply = std::bind_front(&Pending::Give, pending_);
    expects_request_ = false;
    backend().coordinator.TakeResult(std::move(take));
    return absl::OkStatus();
  }

  absl::StatusOr<Flow> OnPoll(v1::TakeResultsResponse& response) override {
    if (requests_closed_) return Flow{.then = Then::kEnd};
    absl::StatusOr<Flow> flow = pending_->Take(response, Then::kWait);
    // A call that ends within its own wake is destroyed only later.
    if (!flow.ok()) backend().coordinator.Leave(consumer_);
    if (flow.ok() && flow->send) expects_request_ = true;
    return flow;
  }

  const uint64_t consumer_ = ++backend().consumers;
  const std::shared_ptr<Pending> pending_ = std::make_shared<Pending>(context_.wake);
};

}  // namespace

std::unique_ptr<Call> TakeResults(CallContext context) {
  return std::make_unique<TakeCall>(std::move(context));
}

absl::Status SettleDeliveries(const CallContext& context,
                              const v1::SettleDeliveriesRequest& request,
                              v1::SettleDeliveriesResponse& response,
                              const coordinator::Done& done) {
  ABSL_RETURN_IF_ERROR(CheckSettlement(request));
  context.backend.coordinator.Settle(request, response, done);
  return absl::OkStatus();
}

absl::Status AckJob(const CallContext& context, const v1::AckJobRequest& request,
                    v1::AckJobResponse& /*response*/, const coordinator::Done& done) {
  context.backend.coordinator.Ack(request.job_id(), done);
  return absl::OkStatus();
}

absl::Status NackJob(const CallContext& context, const v1::NackJobRequest& request,
                     v1::NackJobResponse& /*response*/, const coordinator::Done& done) {
  ABSL_RETURN_IF_ERROR(wire::CheckSeconds("delay", request.delay_seconds()));
  context.backend.coordinator.Nack(request.job_id(), request.delay_seconds(), done);
  return absl::OkStatus();
}

absl::Status SetQueuePaused(const CallContext& context, const v1::SetQueuePausedRequest& request,
                            v1::SetQueuePausedResponse& /*response*/,
                            const coordinator::Done& done) {
  ABSL_ASSIGN_OR_RETURN(std::string queue, CheckQueue(request.queue()));
  context.backend.coordinator.SetPaused(std::move(queue), request.paused(), done);
  return absl::OkStatus();
}

}  // namespace treadle::api
