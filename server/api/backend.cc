#include "server/api/backend.h"

#include <limits>

#include "absl/status/status_macros.h"
#include "server/api/feeds.h"
#include "server/api/server_files.h"
#include "server/api/validation.h"
#include "server/posix/shortage.h"

namespace treadle::api {
namespace {

constexpr int kThreads = 4;
constexpr uint32_t kDefaultPageSize = 100;
constexpr uint32_t kMaxPageSize = 1000;

}  // namespace

Backend::Backend(store::Store& store, coordinator::Coordinator& coordinator, Insight& insight,
                 v1::GetServerInfoResponse info)
    : store_(store), coordinator_(coordinator), insight_(insight), info_(std::move(info)) {
  for (int i = 0; i < kThreads; ++i) {
    threads_.emplace_back([this] {
      while (const auto work = work_.Receive()) (*work)();
    });
  }
}

Backend::~Backend() { work_.Close(); }

void Backend::Serve(const v1::GetServerInfoRequest& /*request*/,
                    v1::GetServerInfoResponse& response, const Done& done) {
  response = info_;
  const std::vector<v1::Environment> latest = coordinator_.environments().Latest();
  response.mutable_environments()->Assign(latest.begin(), latest.end());
  response.set_store_bytes(store_.bytes());
  response.set_free_disk_bytes(store_.blobs().FreeDisk());
  done(absl::OkStatus());
}

void Backend::Serve(const v1::SubmitJobsRequest& request, v1::SubmitJobsResponse& response,
                    const Done& done, bool is_alone) {
  size_t count = 0;
  for (const auto& submission : request.submissions())
    count += std::max(submission.series_size(), 1);
  const absl::Status size = CheckLimit("the batch", count, kMaxJobsPerRequest, "jobs");
  if (!size.ok()) return done(size);
  std::vector<store::NewJob> jobs;
  for (const auto& submission : request.submissions()) {
    absl::StatusOr<store::NewJob> job = CheckSubmission(submission, info_, store_.blobs());
    if (!job.ok()) return done(job.status());
    if (job->kind == v1::JOB_KIND_LANE)
      return done(absl::InvalidArgumentError("a lane goes through OpenSession"));
    job->session = request.session_id();
    jobs.push_back(*std::move(job));
  }
  const auto answer = [&response, done](absl::StatusOr<std::vector<std::string>> ids) {
    if (!ids.ok()) return done(ids.status());
    for (std::string& id : *ids) response.add_job_ids(std::move(id));
    done(absl::OkStatus());
  };
  is_alone ? coordinator_.SubmitHere(std::move(jobs), answer)
           : coordinator_.Submit(std::move(jobs), answer);
}

void Backend::Serve(const v1::GetJobRequest& request, v1::GetJobResponse& response,
                    const Done& done) {
  WhenCurrent([this, &request, &response, done] {
    done(store_.Read([&](store::Reader& reader) {
      *response.mutable_job() = reader.Status(reader.Resolve(request.job_id()));
    }));
  });
}

void Backend::Serve(const v1::ListJobsRequest& request, v1::ListJobsResponse& response,
                    const Done& done) {
  WhenCurrent([this, &request, &response, done] { done(List(request, response)); });
}

void Backend::WhenCurrent(std::function<void()> read) {
  if (!coordinator_.has_deferred_writes()) return read();
  coordinator_.Flush([this, read = std::move(read)](const absl::Status&) { Offload(read); });
}

absl::Status Backend::List(const v1::ListJobsRequest& request, v1::ListJobsResponse& response) {
  // A page token is the id of the last job sent.
  store::JobId before = std::numeric_limits<store::JobId>::max();
  if (!request.page_token().empty()) {
    const auto last = store::PublicId::Parse(request.page_token());
    if (!last) return absl::InvalidArgumentError("the page token is malformed");
    before = last->job;
  }
  const int size = static_cast<int>(
      request.page_size() == 0 ? kDefaultPageSize : std::min(request.page_size(), kMaxPageSize));
  size_t bytes = 0;
  while (before != 0 && response.next_page_token().empty()) {
    ABSL_RETURN_IF_ERROR(store_.Read([&](store::Reader& reader) {
      for (v1::Job& job : reader.List(request, before, size + 1 - response.jobs_size())) {
        if (response.jobs_size() == size || bytes >= kResponseTarget) {
          return response.set_next_page_token(response.jobs().rbegin()->id());
        }
        bytes += job.ByteSizeLong();
        *response.add_jobs() = std::move(job);
      }
    }));
  }
  return absl::OkStatus();
}

void Backend::Serve(const v1::SettleDeliveriesRequest& request,
                    v1::SettleDeliveriesResponse& response, const Done& done) {
  const absl::Status checked = CheckSettlement(request);
  checked.ok() ? coordinator_.Settle(request, response, done) : done(checked);
}

void Backend::Serve(const v1::MarkReadRequest& request, v1::MarkReadResponse& /*response*/,
                    const Done& done) {
  const absl::Status size =
      CheckLimit("the batch", request.job_ids_size(), kMaxJobsPerRequest, "jobs");
  if (!size.ok()) return done(size);
  for (const std::string& id : request.job_ids()) coordinator_.MarkRead(id);
  done(absl::OkStatus());
}

void Backend::Serve(const v1::CancelJobRequest& request, v1::CancelJobResponse& /*response*/,
                    const Done& done) {
  coordinator_.Cancel(request.job_id(), done);
}

void Backend::Serve(const v1::RetryJobRequest& request, v1::RetryJobResponse& /*response*/,
                    const Done& done) {
  coordinator_.Retry(request.job_id(), done);
}

void Backend::Serve(const v1::AckJobRequest& request, v1::AckJobResponse& /*response*/,
                    const Done& done) {
  coordinator_.Ack(request.job_id(), done);
}

void Backend::Serve(const v1::NackJobRequest& request, v1::NackJobResponse& /*response*/,
                    const Done& done) {
  const absl::Status delay = CheckSeconds("delay", request.delay_seconds());
  if (!delay.ok()) return done(delay);
  coordinator_.Nack(request.job_id(), request.delay_seconds(), done);
}

void Backend::Serve(const v1::SetQueuePausedRequest& request,
                    v1::SetQueuePausedResponse& /*response*/, const Done& done) {
  const absl::StatusOr<std::string> queue = CheckQueue(request.queue());
  if (!queue.ok()) return done(queue.status());
  coordinator_.SetPaused(*queue, request.paused(), done);
}

void Backend::Serve(const v1::FindFilesRequest& request, v1::FindFilesResponse& response,
                    const Done& done) {
  done(FindFiles(info_, request, response));
}

absl::Status Backend::Upload(const v1::UploadBlobRequest& request,
                             std::unique_ptr<store::Blobs::Upload>& upload,
                             v1::UploadBlobResponse& response) {
  if (upload == nullptr && !request.stored_blob_id().empty()) {
    response.set_blob_id(request.stored_blob_id());
    return store_.blobs().Reuse(request.stored_blob_id());
  }
  if (upload == nullptr) {
    if (!posix::MayOpen(posix::Use::kJobOrTransfer)) return posix::NoDescriptorError();
    ABSL_ASSIGN_OR_RETURN(upload, store_.blobs().StartUpload());
  }
  const uint64_t size = upload->size() + request.data().size();
  ABSL_RETURN_IF_ERROR(CheckLimit("the upload", size, info_.max_input_bytes()));
  ABSL_RETURN_IF_ERROR(coordinator_.AwaitRoom(request.data().size()));
  ABSL_RETURN_IF_ERROR(upload->Append(request.data()));
  if (request.last()) {
    ABSL_ASSIGN_OR_RETURN(*response.mutable_blob_id(), upload->Commit());
  }
  return absl::OkStatus();
}

}  // namespace treadle::api
