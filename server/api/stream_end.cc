#include "server/api/stream_end.h"

#include "absl/status/status_macros.h"

namespace treadle::api {

StreamEnd::StreamEnd(Backend& backend, const FeedContext& context)
    : backend_(backend),
      wake_(context.wake),
      closing_(context.hub, {0}, [this](coordinator::JobId, const store::Brief*) { Wake(); }) {}

StreamEnd::~StreamEnd() {
  const std::scoped_lock lock(mutex_);
  LeaveLocked();
}

absl::StatusOr<Step> StreamEnd::Next(v1::OpenStreamResponse& response) {
  asked_ = true;
  const std::scoped_lock lock(mutex_);
  ABSL_RETURN_IF_ERROR(status_);
  const Step::Then when_empty = closed_ ? Step::Then::kEnd : Step::Then::kWait;
  if (relay_ == nullptr) return Step{.then = when_empty};
  if (!std::exchange(named_, true)) response.set_stream_id(id_);
  const bool more = relay_->Collect(side_, response);
  return Step{.send = response.ByteSizeLong() != 0,
              .then = more ? Step::Then::kAskAgain : when_empty};
}

void StreamEnd::Take(v1::OpenStreamRequest request) {
  const std::scoped_lock lock(mutex_);
  if (closed_ || !status_.ok()) return;
  const bool is_first = relay_ == nullptr;
  if (is_first) status_ = EnterLocked(request.stream_id());
  if (status_.ok()) status_ = relay_->Say(side_, std::move(*request.mutable_news()));
  if (is_first || !status_.ok()) Wake();
}

void StreamEnd::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  LeaveLocked();
  Wake();
}

absl::Status StreamEnd::EnterLocked(const std::string& id) {
  if (backend_.info().registered_only()) {
    return absl::PermissionDeniedError("the daemon has --registered-only, so it has no streams");
  }
  side_ = id.empty() ? StreamRelay::kOpener : StreamRelay::kJoiner;
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<StreamRelay> relay,
                        id.empty() ? std::make_shared<StreamRelay>() : backend_.relays().Find(id));
  ABSL_RETURN_IF_ERROR(relay->Enter(side_, [this] { Wake(); }));
  relay_ = relay;
  id_ = id.empty() ? backend_.relays().Add(relay) : id;
  return absl::OkStatus();
}

void StreamEnd::LeaveLocked() {
  if (relay_ == nullptr) return;
  if (side_ == StreamRelay::kOpener) backend_.relays().Remove(id_);
  relay_->Leave(side_);
}

void StreamEnd::Wake() {
  if (asked_) wake_();
}

}  // namespace treadle::api
