// The contents of OpenSession, apart from gRPC. Its jobs are cancelled when it is destroyed.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "server/api/backend.h"
#include "server/api/feeds.h"

namespace treadle::api {

class Session final : public Feed<v1::OpenSessionResponse> {
 public:
  Session(Backend& backend, const FeedContext& context);
  ~Session() override;

  absl::StatusOr<Step> Next(v1::OpenSessionResponse& response) override;

  // Any thread may call these two. They do not block.
  void Take(v1::OpenSessionRequest request);
  // The client has no more to say, which ends the session.
  void Close();

 private:
  using Update = v1::OpenSessionResponse::Update;

  // What other threads have left for Next().
  struct Mail {
    std::vector<v1::OpenSessionRequest> requests;
    std::vector<std::pair<uint64_t, absl::StatusOr<store::JobId>>> answers;  // By tag.
    std::set<store::JobId> changed;
    bool closed = false;
  };
  // The coordinator may answer after the session has gone.
  struct Mailbox {
    void Post(const std::function<void(Mail&)>& change);

    std::mutex mutex;
    Mail mail;
    std::function<void()> wake;
  };
  struct Owned {
    uint64_t tag = 0;
    store::Reader::BatchCursor batch_cursor;
    bool left_blobs = false;  // For the client to download.
    uint64_t log_offset = 0;
    std::unique_ptr<coordinator::Hub::Subscription> subscription;
  };

  void Submit(v1::OpenSessionRequest request);
  std::unique_ptr<coordinator::Hub::Subscription> Watch(store::JobId job);
  // Returns false if the response filled up first.
  bool Describe(store::Reader& reader, store::JobId job, size_t& bytes, Update& update);

  Backend& backend_;
  const uint64_t id_;
  std::function<void()> wake_;  // It goes to the mailbox once the feed is being asked.
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  // Of no job: it hears when the hub closes.
  const std::unique_ptr<coordinator::Hub::Subscription> closing_ = Watch(0);
  bool named_ = false;
  std::map<store::JobId, Owned> jobs_;
  std::set<store::JobId> to_read_;
};

}  // namespace treadle::api
