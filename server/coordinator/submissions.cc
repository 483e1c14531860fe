// The coordinator's part in a submission or a retry: room, the commit, and the scheduler.
#include <future>
#include <memory>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/coordinator/admission.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/translate.h"
#include "server/scheduler/reruns.h"
#include "server/wire/errors.h"

namespace treadle::coordinator {
namespace {

// Results may take the room that has been made for a new job.
constexpr int kMaxTries = 3;

// Whether what the coordinator has received, or is about to, may bear on its admission.
bool DependsOnOtherJobs(const store::NewJob& job) {
  return job.rerun || job.session || !job.options.parent_id().empty() || !job.source_id.empty();
}

}  // namespace

struct Coordinator::Submission {
  bool durable() const { return jobs.empty() || !jobs.front().session; }

  std::vector<store::NewJob> jobs;  // All of the same session, if any.
  Submitted done;
  Admission::Written written;
  int64_t room_needed = 0;  // Set if it was refused for want of that.
  int tries = 0;
};

void Coordinator::Submit(std::vector<store::NewJob> jobs, Submitted done) {
  Propose(ProposalFor(std::make_shared<Submission>(std::move(jobs), std::move(done))));
}

void Coordinator::SubmitHere(std::vector<store::NewJob> jobs, Submitted done) {
  std::unique_lock turn(turn_, std::defer_lock);
  if (std::ranges::any_of(jobs, DependsOnOtherJobs) || !turn.try_lock() || !is_asleep_ ||
      stalled_) {
    if (turn) turn.unlock();
    return Submit(std::move(jobs), std::move(done));
  }
  const concurrent::Deadline now = concurrent::Clock::now();
  std::optional<int> lone_priority;
  if (jobs.size() == 1 && jobs.front().count() == 1)
    lone_priority = jobs.front().options.priority();
  if (!pacing_.OnSubmission(lone_priority, now)) {
    ScheduleGathered();
  } else if (!gather_until_) {
    gather_until_ = now + Pacing::kDispatchDelay;
  }
  deferring_ = true;
  commits_.CommitAhead(ProposalFor(std::make_shared<Submission>(std::move(jobs), std::move(done))));
  admitted_this_turn_ = 0;
  driver_.Tick();
  driver_.BeforeCommit();
  const bool is_awaited = driver_.IsAwaited();
  deferring_ = is_awaited || gather_until_ || !commits_.empty();
  const bool sleeps_too_long = is_awaited || wakes_at_ > NextDeadline();
  turn.unlock();
  if (sleeps_too_long) requests_.Send(nullptr);
}

void Coordinator::ScheduleGathered() {
  gather_until_.reset();
  for (scheduler::Admitted& job : std::exchange(gathered_, {})) driver_.Handle(std::move(job));
}

Proposal Coordinator::ProposalFor(const std::shared_ptr<Submission>& submission) {
  const auto done = [this, submission,
                     arrival = concurrent::Clock::now()](const absl::Status& status) {
    // The client sends it again after that, and so still needs its uploads.
    if (wire::IsStopping(status)) return submission->done(status);
    // A repeat writes nothing, but has shared the failure of its commit.
    if (!status.ok() && submission->durable()) {
      if (auto ids = FindStored(store_, submission->jobs))
        return Answer(*submission, *std::move(ids));
    }
    if (!status.ok() && submission->room_needed > 0 && ++submission->tries < kMaxTries) {
      return retention_.MakeRoom(submission->room_needed,
                                 [this, submission] { Propose(ProposalFor(submission)); });
    }
    if (submission->durable()) pacing_.OnAnswered(arrival, concurrent::Clock::now());
    if (!status.ok()) return Answer(*submission, status);
    Answer(*submission, std::move(submission->written.ids));
  };
  return {.write = [this, submission](store::Writer& writer) { return Admit(writer, *submission); },
          .done = done,
          .durability = DurabilityOf(submission->durable()),
          .adds_work = true};
}

void Coordinator::Answer(Submission& submission, absl::StatusOr<std::vector<std::string>> ids) {
  std::set<std::string> blobs;
  for (const store::NewJob& job : submission.jobs) blobs.insert(job.blobs.begin(), job.blobs.end());
  for (const std::string& blob : blobs) store_.blobs().Claim(blob);
  if (!ids.ok()) retention_.RemoveBlobs({blobs.begin(), blobs.end()});
  submission.done(std::move(ids));
}

absl::Status Coordinator::CheckRoom(Submission& submission, uint64_t bytes) {
  const Space::Measure space = space_.Now();
  retention_.Consider(space);
  // A child is how its parent finishes, so it may take half of what is kept for results.
  int64_t room = space.room_for_new_jobs();
  if (submission.jobs.front().parent != 0) room += (space.room - room) / 2;
  // A session's results are taken as they come, and its client could only fail its tasks.
  if (submission.jobs.front().session) room = space.room;
  const int64_t lacking = static_cast<int64_t>(bytes) - room;
  if (lacking <= 0) return absl::OkStatus();
  submission.room_needed = space.RoomToMake(lacking);
  return absl::ResourceExhaustedError(space_.WhyFull(space));
}

absl::StatusOr<Followup> Coordinator::Admit(store::Writer& writer, Submission& submission) {
  if (!submission.durable() && !sessions_.contains(*submission.jobs.front().session)) {
    return absl::AbortedError("the client's session has ended");
  }
  Admission admission(writer, store_.blobs(), submission.jobs);
  ABSL_RETURN_IF_ERROR(admission.Check());
  if (admission.new_jobs() > 0) {
    ABSL_RETURN_IF_ERROR(CheckRoom(submission, admission.new_bytes()));
  }
  if (const size_t added = admission.new_jobs() + admission.reopened_jobs(); added > 0) {
    ABSL_RETURN_IF_ERROR(ReserveQueueSpace(added));
  }
  const Admission::Written& written = submission.written = admission.Write();
  for (const scheduler::Admitted& again : written.reopened) read_marks_.Forget(again.job);
  return [this, &written] {
    for (const scheduler::Admitted& again : written.reopened) OnReopened(again);
    for (const auto& [id, job] : written.inserted) OnInserted(id, *job);
  };
}

void Coordinator::OnInserted(const store::PublicId& id, store::NewJob& job) {
  scheduler::Admitted admitted = ToAdmitted(id.job, job);
  if (!admitted.policy.open_ended) stats_.Submitted(job.count());
  for (size_t i = 0; i < job.count(); ++i, ++admitted.job) {
    gather_until_ ? gathered_.push_back(admitted) : driver_.Handle(admitted);
  }
  loader_.Keep(id, job);
}

void Coordinator::OnReopened(const scheduler::Admitted& admitted) {
  stats_.Submitted(1);
  results_.Forget(admitted.job);
  driver_.Handle(admitted);
}

void Coordinator::Retry(std::string job_id, Done done) {
  const auto write =
      [this, job_id = std::move(job_id)](store::Writer& writer) -> absl::StatusOr<Followup> {
    const JobId job = writer.Resolve(job_id);
    const scheduler::StoredState stored = writer.StoredStateOf(job);
    switch (scheduler::AnswerRetry(stored)) {
      case scheduler::RetryAnswer::kUnfinished:
        return Followup();
      case scheduler::RetryAnswer::kNothingFailed:
        return absl::FailedPreconditionError("the job succeeded, so there is nothing to retry");
      case scheduler::RetryAnswer::kResultInUse:
        return absl::FailedPreconditionError(
            "the job's result is another job's input, so it must stay as it is");
      case scheduler::RetryAnswer::kReopen:
        break;
    }
    ABSL_RETURN_IF_ERROR(ReserveQueueSpace(1));
    read_marks_.Forget(job);
    return [this, admitted = Reopen(writer, job, stored.record)] { OnReopened(admitted); };
  };
  Propose({.write = write, .done = std::move(done), .adds_work = true});
}

absl::Status Coordinator::ReserveQueueSpace(size_t jobs) {
  if (driver_.scheduler().unfinished_jobs() + gathered_.size() + admitted_this_turn_ + jobs >
      options_.max_unfinished_jobs) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is full: its limit (--max-queued-jobs) is ",
                     options_.max_unfinished_jobs, " unfinished jobs"));
  }
  admitted_this_turn_ += jobs;
  return absl::OkStatus();
}

absl::Status Coordinator::AwaitRoom(uint64_t bytes) {
  Space::Measure space = space_.Now();
  const auto lacking = [&] { return static_cast<int64_t>(bytes) - space.room_for_new_jobs(); };
  if (lacking() <= 0) return absl::OkStatus();
  auto made = std::make_shared<std::promise<void>>();
  const std::future<void> answer = made->get_future();
  Post([this, made = std::move(made), needed = space.RoomToMake(lacking())](bool running) {
    if (running) retention_.MakeRoom(needed, [made] { made->set_value(); });
  });
  answer.wait_for(std::chrono::seconds(10));
  space = space_.Now();
  return lacking() <= 0 ? absl::OkStatus() : absl::ResourceExhaustedError(space_.WhyFull(space));
}

}  // namespace treadle::coordinator
