// OpenSession. The session, and its jobs, end when the call is destroyed.
#include <map>
#include <set>
#include <vector>

#include "server/api/handlers/handler.h"
#include "server/api/handlers/handlers.h"
#include "server/api/validation.h"
#include "server/wire/blob_refs.h"

namespace treadle::api {
namespace {

using store::JobId;

class SessionCall final : public Handler<v1::OpenSessionRequest, v1::OpenSessionResponse> {
 public:
  using Handler::Handler;
  ~SessionCall() override { backend().coordinator.EndSession(id_); }

 private:
  using Update = v1::OpenSessionResponse::Update;
  using Subscription = coordinator::Notifier::Subscription;

  // What other threads have left for the next poll.
  struct Events {
    std::vector<std::pair<uint64_t, absl::StatusOr<JobId>>> answers;  // To submissions, by tag.
    std::set<JobId> changed;
  };
  // The coordinator may answer after the call has gone.
  struct Inbox {
    void Post(absl::FunctionRef<void(Events&)> change) {
      if (const concurrent::MutexLock lock(mutex); true) change(events);
      wake();
    }

    const std::function<void()> wake;
    concurrent::Mutex mutex;
    Events events ABSL_GUARDED_BY(mutex);
  };
  struct Owned {
    uint64_t tag = 0;
    store::Reader::BatchCursor batch_cursor;
    bool left_blobs = false;  // For the client to download.
    uint64_t log_offset = 0;
    std::unique_ptr<Subscription> subscription;
  };

  bool is_subscriber() const override { return true; }

  // A refusal ends only that job, not the call.
  absl::Status OnRequest(v1::OpenSessionRequest request) override {
    const auto answer = [inbox = inbox_, tag = request.tag()](const absl::StatusOr<JobId>& job) {
      inbox->Post([&](Events& events) { events.answers.emplace_back(tag, job); });
    };
    absl::StatusOr<std::vector<store::NewJob>> jobs = Check(*request.mutable_spec());
    if (!jobs.ok()) {
      answer(jobs.status());
    } else {
      backend().coordinator.Submit(*std::move(jobs), [answer](const auto& ids) {
        ids.ok() ? answer(store::PublicId::Parse(ids->front())->job) : answer(ids.status());
      });
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<store::NewJob>> Check(v1::JobSpec& spec) const {
    // Its batches could not be taken back if it started afresh.
    if (spec.has_map_reduce())
      return absl::InvalidArgumentError("a MapReduce goes through SubmitJobs");
    v1::SubmitJobsRequest::Submission submission;
    submission.mutable_spec()->Swap(&spec);
    std::vector<store::NewJob> jobs(1);
    ABSL_ASSIGN_OR_RETURN(jobs[0],
                          CheckSubmission(submission, backend().info, backend().store.blobs(),
                                          this->context_.role == Role::kOwner));
    jobs[0].session = id_;
    return jobs;
  }

  absl::StatusOr<Flow> OnPoll(v1::OpenSessionResponse& response) override {
    if (requests_closed_) return Flow{.then = Then::kEnd};
    if (!std::exchange(named_, true)) response.set_session_id(id_);
    Events events;
    if (const concurrent::MutexLock lock(inbox_->mutex); true)
      events = std::exchange(inbox_->events, {});
    for (const auto& [tag, job] : events.answers) {
      if (job.ok()) {
        jobs_[*job] = {.tag = tag, .subscription = Watch(*job)};
        to_read_.insert(*job);
        continue;
      }
      Update& update = *response.add_updates();
      update.set_tag(tag);
      update.set_refusal_code(job.status().raw_code());
      update.set_refusal(job.status().message());
      *update.mutable_refusal_detail() = wire::DetailOf(job.status());
    }

    to_read_.merge(events.changed);
    std::erase_if(to_read_, [this](JobId job) { return !jobs_.contains(job); });
    if (!to_read_.empty()) {
      ABSL_RETURN_IF_ERROR(backend().store.Read([&](store::Reader& reader) {
        for (size_t bytes = 0; !to_read_.empty() && bytes < kResponseTarget;) {
          Update update;
          if (Describe(reader, *to_read_.begin(), bytes, update)) to_read_.erase(to_read_.begin());
          const bool any = update.has_job() || !update.batches().empty() || !update.log().empty();
          if (any) *response.add_updates() = std::move(update);
        }
      }));
    }
    return Flow{.send = response.session_id() != 0 || !response.updates().empty(),
                .then = to_read_.empty() ? Then::kWait : Then::kPollAgain};
  }

  std::unique_ptr<Subscription> Watch(JobId job) const {
    return std::make_unique<Subscription>(
        backend().coordinator.notifier(), std::vector{job},
        [inbox = inbox_](JobId changed, const store::Summary*) {
          inbox->Post([&](Events& events) { events.changed.insert(changed); });
        });
  }

  // Returns false if the response filled up first.
  bool Describe(store::Reader& reader, JobId job, size_t& bytes, Update& update) {
    Owned& owned = jobs_.at(job);
    update.set_tag(owned.tag);
    if (v1::ReadLogResponse log = reader.Log(job, owned.log_offset); !log.text().empty()) {
      owned.log_offset = log.offset() + log.text().size();
      bytes += log.text().size();
      update.set_log(std::move(*log.mutable_text()));
    }
    v1::Job status = reader.Status(job);
    // A call's value counts only once it is the job's outcome.
    if (status.kind() == v1::JOB_KIND_MAP || status.state() == v1::JOB_STATE_SUCCEEDED) {
      reader.ForEachNewBatch(job, owned.batch_cursor, [&](v1::ResultBatch batch) {
        EmbedBlob(backend().store.blobs(), batch);
        owned.left_blobs |= !wire::BlobIds(batch).empty();
        bytes += batch.ByteSizeLong();
        *update.add_batches() = std::move(batch);
        return bytes < kResponseTarget;
      });
    }
    if (bytes >= kResponseTarget) return false;
    if (store::IsFinal(status.state())) {
      bytes += status.ByteSizeLong();
      if (!owned.left_blobs && wire::BlobIds(status.failure()).empty())
        backend().coordinator.MarkRead(status.id());
      *update.mutable_job() = std::move(status);
      jobs_.erase(job);
      backend().coordinator.Detach(job);
    }
    return true;
  }

  const uint64_t id_ = backend().coordinator.OpenSession();
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>(context_.wake);
  const std::unique_ptr<Subscription> closing_ = Watch(coordinator::Notifier::kOnlyClosing);
  bool named_ = false;
  std::map<JobId, Owned> jobs_;
  std::set<JobId> to_read_;
};

}  // namespace

std::unique_ptr<Call> OpenSession(CallContext context) {
  return std::make_unique<SessionCall>(std::move(context));
}

}  // namespace treadle::api
