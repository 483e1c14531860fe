// The contents of one call of OpenStream, apart from gRPC. Destroying it leaves the stream.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "server/api/backend.h"
#include "server/api/feeds.h"
#include "server/api/stream_relay.h"

namespace treadle::api {

class StreamEnd final : public Feed<v1::OpenStreamResponse> {
 public:
  StreamEnd(Backend& backend, const FeedContext& context);
  ~StreamEnd() override;

  absl::StatusOr<Step> Next(v1::OpenStreamResponse& response) override;

  // Any thread may call these two. They do not block.
  void Take(v1::OpenStreamRequest request);
  // The caller has no more to say.
  void Close();

 private:
  absl::Status EnterLocked(const std::string& id);
  void LeaveLocked();
  void Wake();

  Backend& backend_;
  const std::function<void()> wake_;
  std::atomic<bool> asked_ = false;  // Until then, its owner is not ready to be woken.

  std::mutex mutex_;
  std::shared_ptr<StreamRelay> relay_;
  StreamRelay::Side side_ = StreamRelay::kOpener;
  std::string id_;
  bool named_ = false;
  bool closed_ = false;
  absl::Status status_;

  // Of no job: it hears when the hub closes.
  const coordinator::Hub::Subscription closing_;
};

}  // namespace treadle::api
