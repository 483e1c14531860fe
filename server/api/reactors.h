// gRPC's callback reactors for the streaming calls. None holds a thread while it waits. Each has at
// most one thing under way, finishes from there, and deletes itself when gRPC is done with it.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "absl/status/status_macros.h"
#include "server/api/backend.h"
#include "server/api/feeds.h"
#include "server/api/validation.h"

namespace treadle::api {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxErrorBytes))};
}

// The same, for a call that is about to finish with it.
inline grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext& call) {
  if (const std::string detail = wire::DetailOf(status).SerializeAsString(); !detail.empty()) {
    call.AddTrailingMetadata("treadle-error-bin", detail);
  }
  return ToGrpc(status);
}

// Sends what a feed gives, from Start() on.
template <typename Response, typename Base>
class Feeding : public Base {
 public:
  void OnWriteDone(bool ok) override { ok ? Proceed() : End(grpc::Status::CANCELLED); }
  void OnCancel() override {
    cancelled_ = true;
    Wake();
  }
  void OnDone() override { delete this; }

 protected:
  explicit Feeding(Backend& backend) : backend_(backend) {}

  FeedContext Context() {
    return {.store = backend_.store(),
            .hub = backend_.coordinator().hub(),
            .mark_read = backend_.ReadMarker(),
            .wake = [this] { Wake(); }};
  }
  void Start(std::unique_ptr<Feed<Response>> feed) {
    feed_ = std::move(feed);
    Wake();
  }
  // Comes before the call is finished.
  virtual void OnEnding() {}

 private:
  void End(const grpc::Status& status) {
    OnEnding();
    this->Finish(status);
  }

  void Wake() {
    const std::scoped_lock lock(mutex_);
    woken_ = true;
    if (!std::exchange(busy_, true)) backend_.Offload([this] { Pull(); });
  }

  void Pull() {
    if (const std::scoped_lock lock(mutex_); true) woken_ = false;
    if (cancelled_) return End(grpc::Status::CANCELLED);
    // Read first: a hub that closes later wakes the feed for one more look.
    last_look_ = backend_.coordinator().hub().closed();
    response_.Clear();
    const absl::StatusOr<Step> step = feed_->Next(response_);
    if (!step.ok()) return End(ToGrpc(step.status()));
    then_ = step->then;
    if (!step->send) return Proceed();
    if (then_ != Step::Then::kEnd) return this->StartWrite(&response_);
    OnEnding();
    this->StartWriteAndFinish(&response_, {}, grpc::Status::OK);
  }

  void Proceed() {
    if (then_ == Step::Then::kEnd) return End(grpc::Status::OK);
    if (then_ == Step::Then::kWait) {
      if (last_look_) return End(ToGrpc(wire::StoppingError()));
      const std::scoped_lock lock(mutex_);
      busy_ = woken_;
      if (!busy_) return;
    }
    backend_.Offload([this] { Pull(); });
  }

  Backend& backend_;
  Response response_;
  Step::Then then_ = Step::Then::kWait;
  bool last_look_ = false;
  std::atomic<bool> cancelled_ = false;

  std::mutex mutex_;
  bool busy_ = false;  // Stays set from Finish() on.
  bool woken_ = false;

  // Last, so that it stops calling Wake() before the rest goes.
  std::unique_ptr<Feed<Response>> feed_;
};

template <typename Response>
class FeedReactor final : public Feeding<Response, grpc::ServerWriteReactor<Response>> {
 public:
  template <typename Request>
  FeedReactor(Backend& backend, const Request& request) : FeedReactor::Feeding(backend) {
    this->Start(MakeFeed(request, this->Context()));
  }
};

// Unlike the others, it reads while it writes. `Kind` is a feed that has Take() and Close().
template <typename Kind, typename Request, typename Response>
class TwoWayReactor final : public Feeding<Response, grpc::ServerBidiReactor<Request, Response>> {
 public:
  explicit TwoWayReactor(Backend& backend) : TwoWayReactor::Feeding(backend) {
    auto feed = std::make_unique<Kind>(backend, this->Context());
    taker_ = feed.get();
    this->StartRead(&request_);
    this->Start(std::move(feed));
  }

  void OnReadDone(bool ok) override {
    if (!ok) return taker_->Close();
    taker_->Take(std::exchange(request_, {}));
    const std::scoped_lock lock(reading_);
    if (!ending_) this->StartRead(&request_);
  }

 private:
  void OnEnding() override {
    const std::scoped_lock lock(reading_);
    ending_ = true;
  }

  Kind* taker_ = nullptr;
  Request request_;
  std::recursive_mutex reading_;  // gRPC may finish a read before StartRead() returns.
  bool ending_ = false;
};

class UploadReactor final : public grpc::ServerReadReactor<v1::UploadBlobRequest> {
 public:
  UploadReactor(Backend& backend, v1::UploadBlobResponse& response)
      : backend_(backend), response_(response) {
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(ToGrpc(UnfinishedUploadError()));
    backend_.Offload([this] {
      const absl::Status status = backend_.Upload(request_, upload_, response_);
      status.ok() && !request_.last() ? StartRead(&request_) : Finish(ToGrpc(status));
    });
  }
  void OnDone() override { delete this; }

 private:
  Backend& backend_;
  v1::UploadBlobRequest request_;
  v1::UploadBlobResponse& response_;
  std::unique_ptr<store::Blobs::Upload> upload_;
};

class TakeReactor final
    : public grpc::ServerBidiReactor<v1::TakeResultsRequest, v1::TakeResultsResponse> {
 public:
  TakeReactor(coordinator::Coordinator& coordinator, uint64_t consumer)
      : coordinator_(coordinator), consumer_(consumer) {
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    absl::StatusOr<coordinator::Take> take = Parse();
    if (!take.ok()) return Finish(ToGrpc(take.status()));
    // Under the lock, so that no request can follow the Leave() that would have ended it.
    std::unique_lock lock(mutex_);
    if (cancelled_) {
      lock.unlock();
      return Finish(grpc::Status::CANCELLED);
    }
    if (coordinator_.TakeResult(*std::move(take))) return;
    lock.unlock();
    Finish(ToGrpc(wire::StoppingError()));
  }
  void OnWriteDone(bool ok) override {
    ok ? StartRead(&request_) : Finish(grpc::Status::CANCELLED);
  }
  void OnCancel() override {
    if (const std::scoped_lock lock(mutex_); true) cancelled_ = true;
    coordinator_.Leave(consumer_);
  }
  void OnDone() override {
    coordinator_.Leave(consumer_);
    delete this;
  }

 private:
  absl::StatusOr<coordinator::Take> Parse() {
    ABSL_ASSIGN_OR_RETURN(coordinator::Take take, CheckTake(request_, consumer_));
    take.reply = [this](absl::StatusOr<v1::TakeResultsResponse> response) {
      if (!response.ok()) return Finish(ToGrpc(response.status()));
      response_ = *std::move(response);
      StartWrite(&response_);
    };
    return take;
  }

  coordinator::Coordinator& coordinator_;
  const uint64_t consumer_;
  v1::TakeResultsRequest request_;
  v1::TakeResultsResponse response_;

  std::mutex mutex_;
  bool cancelled_ = false;
};

}  // namespace treadle::api
