// What the calls are served from, and the calls with one request and one response, apart from gRPC.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "server/api/insight.h"
#include "server/api/stream_relay.h"
#include "server/concurrent/channel.h"
#include "server/coordinator/coordinator.h"
#include "server/store/store.h"
#include "treadle/v1/service.pb.h"

namespace treadle::api {

class Backend {
 public:
  using Done = coordinator::Coordinator::Done;

  Backend(store::Store& store, coordinator::Coordinator& coordinator, Insight& insight,
          v1::GetServerInfoResponse info);
  ~Backend();

  // Runs `work` on a thread that, unlike gRPC's, may wait for the disk. Never blocks.
  void Offload(std::function<void()> work) { work_.Send(std::move(work)); }

  // Each may wait for the disk, and calls `done` once, from any thread. The messages must last
  // until then.
  void Serve(const v1::GetServerInfoRequest& request, v1::GetServerInfoResponse& response,
             const Done& done);
  // With `is_alone`, the calling thread has nothing else to do until `done`.
  void Serve(const v1::SubmitJobsRequest& request, v1::SubmitJobsResponse& response,
             const Done& done, bool is_alone = false);
  void Serve(const v1::GetJobRequest& request, v1::GetJobResponse& response, const Done& done);
  void Serve(const v1::ListJobsRequest& request, v1::ListJobsResponse& response, const Done& done);
  void Serve(const v1::CancelJobRequest& request, v1::CancelJobResponse& response,
             const Done& done);
  void Serve(const v1::RetryJobRequest& request, v1::RetryJobResponse& response, const Done& done);
  void Serve(const v1::SettleDeliveriesRequest& request, v1::SettleDeliveriesResponse& response,
             const Done& done);
  void Serve(const v1::MarkReadRequest& request, v1::MarkReadResponse& response, const Done& done);
  void Serve(const v1::AckJobRequest& request, v1::AckJobResponse& response, const Done& done);
  void Serve(const v1::NackJobRequest& request, v1::NackJobResponse& response, const Done& done);
  void Serve(const v1::SetQueuePausedRequest& request, v1::SetQueuePausedResponse& response,
             const Done& done);
  void Serve(const v1::FindFilesRequest& request, v1::FindFilesResponse& response,
             const Done& done);
  template <typename Request, typename Response>
    requires requires(Insight insight, Request request, Response response) {
      insight.Serve(request, response);
    }
  void Serve(const Request& request, Response& response, const Done& done) {
    done(insight_.Serve(request, response));
  }

  // The same, for a thread that may block until the answer.
  template <typename Request, typename Response>
  absl::Status ServeNow(const Request& request, Response& response) {
    const auto answer = std::make_shared<std::promise<absl::Status>>();
    Serve(request, response, [answer](const absl::Status& status) { answer->set_value(status); });
    return answer->get_future().get();
  }

  // Takes one part of an upload, which it starts if need be. May wait for the disk.
  absl::Status Upload(const v1::UploadBlobRequest& request,
                      std::unique_ptr<store::Blobs::Upload>& upload,
                      v1::UploadBlobResponse& response);

  std::function<void(std::string_view)> ReadMarker() {
    return [this](std::string_view job_id) { coordinator_.MarkRead(job_id); };
  }
  // Names one stream that takes from result queues.
  uint64_t NewConsumer() { return ++consumers_; }

  Insight& insight() { return insight_; }
  StreamRelays& relays() { return relays_; }
  store::Store& store() { return store_; }
  coordinator::Coordinator& coordinator() { return coordinator_; }
  const v1::GetServerInfoResponse& info() const { return info_; }

 private:
  // Runs `read` once the store has all that the coordinator has heard.
  void WhenCurrent(std::function<void()> read);
  absl::Status List(const v1::ListJobsRequest& request, v1::ListJobsResponse& response);

  store::Store& store_;
  coordinator::Coordinator& coordinator_;
  Insight& insight_;
  const v1::GetServerInfoResponse info_;
  std::atomic<uint64_t> consumers_ = 0;
  StreamRelays relays_;
  concurrent::Channel<std::function<void()>> work_{concurrent::kUnbounded};
  std::vector<std::jthread> threads_;
};

}  // namespace treadle::api
