// The calls that submit, find and control jobs.
#include <limits>

#include "absl/status/status_macros.h"
#include "server/api/handlers/handlers.h"
#include "server/api/validation.h"
#include "server/wire/limits.h"

namespace treadle::api {
namespace {

constexpr uint32_t kDefaultPageSize = 100;
constexpr uint32_t kMaxPageSize = 1000;

// Runs `read` once the store has all that the coordinator has received, and gives `done` its
// status.
absl::Status ReadWhenCurrent(Backend& backend, const coordinator::Done& done,
                             const std::function<absl::Status()>& read) {
  if (!backend.coordinator.has_deferred_writes()) {
    done(read());
  } else {
    backend.coordinator.Flush([&backend, done, read](const absl::Status&) {
      backend.threads.Post([done, read] { done(read()); });
    });
  }
  return absl::OkStatus();
}

absl::Status ListPage(store::Store& store, const v1::ListJobsRequest& request,
                      v1::ListJobsResponse& response) {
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
    ABSL_RETURN_IF_ERROR(store.Read([&](store::Reader& reader) {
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

}  // namespace

absl::Status GetServerInfo(const CallContext& context, const v1::GetServerInfoRequest& /*request*/,
                           v1::GetServerInfoResponse& response, const coordinator::Done& done) {
  Backend& backend = context.backend;
  response = backend.info;
  response.set_allows_client_python(context.role == Role::kOwner && !response.registered_only());
  response.clear_environments();
  for (v1::Environment& environment : backend.coordinator.runtimes().Latest()) {
    if (!response.allows_client_python()) {
      environment.clear_executable();
      environment.clear_path();
    }
    *response.add_environments() = std::move(environment);
  }
  response.set_store_bytes(backend.store.bytes());
  response.set_free_disk_bytes(backend.store.blobs().FreeDisk());
  done(absl::OkStatus());
  return absl::OkStatus();
}

absl::Status SubmitJobs(const CallContext& context, const v1::SubmitJobsRequest& request,
                        v1::SubmitJobsResponse& response, const coordinator::Done& done) {
  Backend& backend = context.backend;
  size_t count = 0;
  for (const auto& submission : request.submissions())
    count += std::max(submission.series_size(), 1);
  ABSL_RETURN_IF_ERROR(wire::CheckLimit("the batch", count, wire::kMaxJobsPerRequest, "jobs"));
  std::vector<store::NewJob> jobs;
  for (const auto& submission : request.submissions()) {
    ABSL_ASSIGN_OR_RETURN(store::NewJob job,
                          CheckSubmission(submission, backend.info, backend.store.blobs(),
                                          context.role == Role::kOwner));
    ABSL_RETURN_IF_ERROR(
        wire::CheckArgument(job.kind != v1::JOB_KIND_LANE, "a lane goes through OpenSession"));
    if (request.session_id() != 0) job.session = request.session_id();
    jobs.push_back(std::move(job));
  }
  const auto answer = [&response, done](absl::StatusOr<std::vector<std::string>> ids) {
    if (!ids.ok()) return done(ids.status());
    for (std::string& id : *ids) response.add_job_ids(std::move(id));
    done(absl::OkStatus());
  };
  context.is_alone ? backend.coordinator.SubmitHere(std::move(jobs), answer)
                   : backend.coordinator.Submit(std::move(jobs), answer);
  return absl::OkStatus();
}

absl::Status GetJob(const CallContext& context, const v1::GetJobRequest& request,
                    v1::GetJobResponse& response, const coordinator::Done& done) {
  return ReadWhenCurrent(context.backend, done, [&, &store = context.backend.store] {
    return store.Read([&](store::Reader& reader) {
      *response.mutable_job() = reader.Status(reader.Resolve(request.job_id()));
    });
  });
}

absl::Status ListJobs(const CallContext& context, const v1::ListJobsRequest& request,
                      v1::ListJobsResponse& response, const coordinator::Done& done) {
  return ReadWhenCurrent(context.backend, done, [&, &store = context.backend.store] {
    return ListPage(store, request, response);
  });
}

absl::Status CancelJob(const CallContext& context, const v1::CancelJobRequest& request,
                       v1::CancelJobResponse& /*response*/, const coordinator::Done& done) {
  context.backend.coordinator.Cancel(request.job_id(), done);
  return absl::OkStatus();
}

absl::Status RetryJob(const CallContext& context, const v1::RetryJobRequest& request,
                      v1::RetryJobResponse& /*response*/, const coordinator::Done& done) {
  context.backend.coordinator.Retry(request.job_id(), done);
  return absl::OkStatus();
}

}  // namespace treadle::api
