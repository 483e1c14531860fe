// gRPC's callback reactors for the streaming calls. None holds a thread while it waits. Each has at
// most one thing under way, finishes from there, and deletes itself when gRPC is done with it.
#pragma once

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
  // Clients drop a status whose text, once escaped, passes 8 KiB.
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, 2000))};
}

template <typename Response>
class FeedReactor final : public grpc::ServerWriteReactor<Response> {
 public:
  template <typename Request>
  FeedReactor(Backend& backend, const Request& request)
      : backend_(backend),
        feed_(MakeFeed(request, {.store = backend.store(),
                                 .hub = backend.coordinator().hub(),
                                 .wake = [this] { Wake(); }})) {
    Wake();
  }

  void OnWriteDone(bool ok) override { ok ? Proceed() : this->Finish(grpc::Status::CANCELLED); }
  void OnCancel() override {
    cancelled_ = true;
    Wake();
  }
  void OnDone() override { delete this; }

 private:
  void Wake() {
    const std::scoped_lock lock(mutex_);
    woken_ = true;
    if (!std::exchange(busy_, true)) backend_.Offload([this] { Pull(); });
  }

  void Pull() {
    if (const std::scoped_lock lock(mutex_); true) woken_ = false;
    if (cancelled_) return this->Finish(grpc::Status::CANCELLED);
    // Read first: a hub that closes later wakes the feed for one more look.
    last_look_ = backend_.coordinator().hub().closed();
    response_.Clear();
    const absl::StatusOr<Step> step = feed_->Next(response_);
    if (!step.ok()) return this->Finish(ToGrpc(step.status()));
    then_ = step->then;
    if (!step->send) return Proceed();
    if (then_ != Step::Then::kEnd) return this->StartWrite(&response_);
    this->StartWriteAndFinish(&response_, {}, grpc::Status::OK);
  }

  void Proceed() {
    if (then_ == Step::Then::kEnd) return this->Finish(grpc::Status::OK);
    if (then_ == Step::Then::kWait) {
      if (last_look_) return this->Finish(ToGrpc(coordinator::StoppingError()));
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
  const std::unique_ptr<Feed<Response>> feed_;
};

class UploadReactor final : public grpc::ServerReadReactor<v1::UploadBlobRequest> {
 public:
  UploadReactor(Backend& backend, v1::UploadBlobResponse& response)
      : backend_(backend), response_(response) {
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    if (!ok) {
      return Finish({grpc::StatusCode::INVALID_ARGUMENT, "the upload ended before its last part"});
    }
    backend_.Offload([this] {
      const absl::Status status = Store();
      status.ok() && !request_.last() ? StartRead(&request_) : Finish(ToGrpc(status));
    });
  }
  void OnDone() override { delete this; }

 private:
  absl::Status Store() {
    if (upload_ == nullptr) {
      ABSL_ASSIGN_OR_RETURN(upload_, backend_.store().blobs().StartUpload());
    }
    const uint64_t size = upload_->size() + request_.data().size();
    ABSL_RETURN_IF_ERROR(CheckLimit("the upload", size, backend_.info().max_input_bytes()));
    ABSL_RETURN_IF_ERROR(backend_.coordinator().CheckRoom(size, request_.data().size()));
    ABSL_RETURN_IF_ERROR(upload_->Append(request_.data()));
    if (request_.last()) {
      ABSL_ASSIGN_OR_RETURN(*response_.mutable_blob_id(), upload_->Commit());
    }
    return absl::OkStatus();
  }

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
    Finish(ToGrpc(coordinator::StoppingError()));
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
    coordinator::Take take{.consumer = consumer_};
    ABSL_ASSIGN_OR_RETURN(take.queue, CheckQueue(request_.queue()));
    ABSL_RETURN_IF_ERROR(CheckSeconds("timeout", request_.wait_seconds()));
    ABSL_RETURN_IF_ERROR(CheckSeconds("lease", request_.lease_seconds()));
    if (request_.has_wait_seconds()) {
      take.give_up = concurrent::Clock::now() + concurrent::Seconds(request_.wait_seconds());
    }
    if (request_.has_lease_seconds()) take.lease = concurrent::Seconds(request_.lease_seconds());
    take.reply = [this](const absl::StatusOr<std::optional<v1::Job>>& job) {
      if (!job.ok()) return Finish(ToGrpc(job.status()));
      response_.Clear();
      if (const std::optional<v1::Job>& found = *job) *response_.mutable_job() = *found;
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
