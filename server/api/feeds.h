// The contents of the streaming calls, apart from gRPC. A feed is asked for one response at a time,
// and only when the last has been sent, so a slow client holds no more than one in memory.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "server/coordinator/hub.h"
#include "server/store/store.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

struct Step {
  enum class Then : uint8_t {
    kAskAgain,
    kWait,  // Ask again after the feed has called its Wake.
    kEnd,
    kStop,  // It would wait, but the daemon is stopping. No feed says this itself.
  };
  bool send = false;
  Then then = Then::kEnd;
};

template <typename Response>
class Feed {
 public:
  virtual ~Feed() = default;
  // May block on the disk. One thread at a time.
  virtual absl::StatusOr<Step> Next(Response& response) = 0;
  // Whether Next() only passes on an answer that is ready, so that whoever wakes it may call that.
  virtual bool only_passes_on() const { return false; }
};

struct FeedContext {
  store::Store& store;
  coordinator::Hub& hub;
  std::function<void(std::string_view job_id)> mark_read;
  // Called from any thread, until the feed is destroyed. Must not block.
  std::function<void()> wake;
};

// `request` must outlive the feed.
std::unique_ptr<Feed<v1::WatchJobsResponse>> MakeFeed(const v1::WatchJobsRequest& request,
                                                      FeedContext context);
std::unique_ptr<Feed<v1::ReadResultResponse>> MakeFeed(const v1::ReadResultRequest& request,
                                                       FeedContext context);
std::unique_ptr<Feed<v1::ReadErrorsResponse>> MakeFeed(const v1::ReadErrorsRequest& request,
                                                       FeedContext context);
std::unique_ptr<Feed<v1::ReadLogResponse>> MakeFeed(const v1::ReadLogRequest& request,
                                                    FeedContext context);
std::unique_ptr<Feed<v1::DownloadBlobResponse>> MakeFeed(const v1::DownloadBlobRequest& request,
                                                         FeedContext context);

// Spares the client a request. If the blob is large, or unreadable, it will make one after all.
void Embed(const store::Blobs& blobs, v1::ResultBatch& batch);

// Where a response is cut, so that with its last entry it stays under gRPC's default limit.
inline constexpr size_t kResponseTarget = size_t{1} << 20;

// Clients of gRPC drop a status whose text, once escaped, passes 8 KiB.
inline constexpr size_t kMaxErrorBytes = 2000;

}  // namespace treadle::api
