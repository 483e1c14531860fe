#include "server/api/session.h"

#include "absl/status/status_macros.h"
#include "server/api/validation.h"
#include "server/wire/blob_refs.h"

namespace treadle::api {

using store::JobId;

void Session::Mailbox::Post(const std::function<void(Mail&)>& change) {
  const std::scoped_lock lock(mutex);
  change(mail);
  if (wake) wake();
}

Session::Session(Backend& backend, const FeedContext& context)
    : backend_(backend), id_(backend.coordinator().OpenSession()), wake_(context.wake) {}

Session::~Session() {
  if (const std::scoped_lock lock(mailbox_->mutex); true) mailbox_->wake = nullptr;
  backend_.coordinator().EndSession(id_);
}

void Session::Take(v1::OpenSessionRequest request) {
  mailbox_->Post([&](Mail& mail) { mail.requests.push_back(std::move(request)); });
}

void Session::Close() {
  mailbox_->Post([](Mail& mail) { mail.closed = true; });
}

absl::StatusOr<Step> Session::Next(v1::OpenSessionResponse& response) {
  Mail mail;
  if (const std::scoped_lock lock(mailbox_->mutex); true) {
    mail = std::exchange(mailbox_->mail, {});
    if (wake_) mailbox_->wake = std::exchange(wake_, nullptr);
  }
  if (mail.closed) return Step{.then = Step::Then::kEnd};
  if (!std::exchange(named_, true)) response.set_session_id(id_);
  for (v1::OpenSessionRequest& request : mail.requests) Submit(std::move(request));
  for (const auto& [tag, job] : mail.answers) {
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

  to_read_.merge(mail.changed);
  std::erase_if(to_read_, [this](JobId job) { return !jobs_.contains(job); });
  if (!to_read_.empty()) {
    ABSL_RETURN_IF_ERROR(backend_.store().Read([&](store::Reader& reader) {
      for (size_t bytes = 0; !to_read_.empty() && bytes < kResponseTarget;) {
        Update update;
        if (Describe(reader, *to_read_.begin(), bytes, update)) to_read_.erase(to_read_.begin());
        const bool news = update.has_job() || !update.batches().empty() || !update.log().empty();
        if (news) *response.add_updates() = std::move(update);
      }
    }));
  }
  return Step{.send = response.session_id() != 0 || !response.updates().empty(),
              .then = to_read_.empty() ? Step::Then::kWait : Step::Then::kAskAgain};
}

void Session::Submit(v1::OpenSessionRequest request) {
  const auto answer = [mailbox = mailbox_, tag = request.tag()](const absl::StatusOr<JobId>& job) {
    mailbox->Post([&](Mail& mail) { mail.answers.emplace_back(tag, job); });
  };
  v1::SubmitJobsRequest::Submission submission;
  submission.mutable_spec()->Swap(request.mutable_spec());
  // Its batches could not be taken back if it started afresh.
  if (submission.spec().has_map_reduce()) {
    return answer(absl::InvalidArgumentError("a MapReduce goes through SubmitJobs"));
  }
  auto job = CheckSubmission(submission, backend_.info(), backend_.store().blobs());
  if (!job.ok()) return answer(job.status());
  job->session = id_;
  std::vector<store::NewJob> jobs;
  jobs.push_back(*std::move(job));
  backend_.coordinator().Submit(std::move(jobs), [answer](const auto& ids) {
    ids.ok() ? answer(store::PublicId::Parse(ids->front())->job) : answer(ids.status());
  });
}

std::unique_ptr<coordinator::Hub::Subscription> Session::Watch(JobId job) {
  return std::make_unique<coordinator::Hub::Subscription>(
      backend_.coordinator().hub(), std::vector{job},
      [mailbox = mailbox_](JobId changed, const store::Brief*) {
        mailbox->Post([&](Mail& mail) { mail.changed.insert(changed); });
      });
}

bool Session::Describe(store::Reader& reader, JobId job, size_t& bytes, Update& update) {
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
      Embed(backend_.store().blobs(), batch);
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
      backend_.coordinator().MarkRead(status.id());
    *update.mutable_job() = std::move(status);
    jobs_.erase(job);
    backend_.coordinator().Disown(job);
  }
  return true;
}

}  // namespace treadle::api
