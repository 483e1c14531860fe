#include "treadle/result_queue.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "src/connection.h"
#include "src/json_text.h"
#include "src/turn.h"

namespace treadle {
namespace {

// It is the daemon that times a wait, so that no job is handed over just as the caller gives up.
constexpr absl::Duration kAnswerGrace = absl::Seconds(1);

}  // namespace

class ResultQueue::Impl {
 public:
  Impl(std::shared_ptr<const detail::Connection> connection, std::string_view queue,
       absl::Duration lease)
      : connection_(std::move(connection)), queue_(queue), lease_(lease) {}

  absl::StatusOr<std::optional<Job>> Take(absl::Time deadline) {
    ABSL_RETURN_IF_ERROR(detail::CheckUtf8(queue_, "the queue's name"));
    if (lease_ <= absl::ZeroDuration()) return absl::InvalidArgumentError("lease must be positive");
    const absl::Time answer_by = std::max(deadline, absl::Now()) + kAnswerGrace;
    const std::unique_lock turn = detail::AwaitTurn(mutex_, deadline);
    if (!turn) return std::nullopt;

    while (true) {
      // An earlier call may have left its request unanswered, and that had another deadline.
      const bool inherited = asked_;
      if (!inherited) Ask(deadline);
      v1::TakeResultsResponse response;
      const absl::StatusOr<bool> answered = detail::Receive(*rpc_, response, answer_by);
      if (absl::IsDeadlineExceeded(answered.status())) return answered.status();
      asked_ = false;
      if (!answered.value_or(false)) {
        rpc_.reset();
        ABSL_RETURN_IF_ERROR(connection_->RideOut(
            answered.ok() ? absl::UnavailableError("the stream has ended") : answered.status(),
            answer_by));
      } else if (response.has_job()) {
        return Job(connection_, response.job().id(), response.job().delivery_token());
      } else if (!inherited) {
        return std::nullopt;
      }
    }
  }

 private:
  void Ask(absl::Time deadline) {
    v1::TakeResultsRequest request;
    request.set_queue(queue_);
    if (deadline != kNoDeadline) {
      request.set_wait_seconds(std::max(absl::ToDoubleSeconds(deadline - absl::Now()), 0.0));
    }
    if (lease_ != absl::InfiniteDuration()) {
      request.set_lease_seconds(absl::ToDoubleSeconds(lease_));
    }
    if (!rpc_) rpc_ = connection_->Start("TakeResults");
    rpc_->Send(request.SerializeAsString(), /*last=*/false);
    asked_ = true;
  }

  const std::shared_ptr<const detail::Connection> connection_;
  const std::string queue_;
  const absl::Duration lease_;

  std::timed_mutex mutex_;
  std::unique_ptr<detail::Rpc> rpc_;
  bool asked_ = false;
};

ResultQueue::ResultQueue(std::shared_ptr<const detail::Connection> connection,
                         std::string_view queue, absl::Duration lease)
    : impl_(std::make_unique<Impl>(std::move(connection), queue, lease)) {}
ResultQueue::ResultQueue(ResultQueue&&) noexcept = default;
ResultQueue& ResultQueue::operator=(ResultQueue&&) noexcept = default;
ResultQueue::~ResultQueue() = default;

absl::StatusOr<std::optional<Job>> ResultQueue::Take(absl::Time deadline) {
  return impl_->Take(deadline);
}

}  // namespace treadle
