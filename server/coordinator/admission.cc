// How jobs come to the scheduler: new ones, and those that run again. Each change checks first and
// writes after, since a refusal rolls nothing back.
#include <future>
#include <map>
#include <memory>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/translate.h"

namespace treadle::coordinator {
namespace {

using store::Writer;

// A producer that submits again this soon, while nobody has begun to wait for a job, is taken to be
// in a loop.
constexpr auto kProducerPause = std::chrono::milliseconds(1);
// Its lone jobs then gather before they are dispatched, so that each does not wake five threads.
constexpr auto kDispatchDelay = std::chrono::milliseconds(4);
// And outcomes that nobody awaits gather to share a sync.
constexpr auto kOutcomeDelay = std::chrono::milliseconds(10);
// Results may take the room that has been made for a new job.
constexpr int kMaxTries = 3;
// What a job's rows take beside its work and meta.
constexpr uint64_t kJobRowBytes = 256;

// What a request id stands for.
struct Known {
  std::string digest;
  std::optional<store::PublicId> id;  // Once the job is stored.
};

// Whether the job's request id has been used, in the store or earlier in its batch.
absl::StatusOr<bool> IsRepeat(Writer& writer, const store::NewJob& job,
                              std::map<std::string_view, Known>& known) {
  if (job.request_id.empty()) return false;
  const auto [entry, added] = known.try_emplace(job.request_id, Known{.digest = job.digest});
  if (added) {
    const auto stored = writer.FindRequest(job.request_id);
    if (!stored) return false;
    entry->second = {.digest = stored->digest, .id = stored->id};
  }
  if (entry->second.digest == job.digest) return true;
  return absl::AlreadyExistsError(absl::StrCat("the request id '",
                                               absl::Utf8SafeCHexEscape(job.request_id),
                                               "' was already used for a different job"));
}

// For a child that its parent submits again. Returns whether a new job must take its place.
bool Rerun(Writer& writer, Known& child, std::map<JobId, scheduler::Record>& reopened,
           std::vector<JobId>& replaced) {
  if (!child.id) return false;
  const JobId job = child.id->job;
  const scheduler::Standing earlier = writer.StandingOf(job);
  const scheduler::RerunAnswer answer = scheduler::AnswerRerun(earlier);
  if (answer == scheduler::RerunAnswer::kReopen) reopened[job] = earlier.record;
  if (answer != scheduler::RerunAnswer::kReplace) return false;
  replaced.push_back(job);
  child.id.reset();
  return true;
}

// The ids of the jobs, if all are stored and none has to run again.
std::optional<std::vector<std::string>> FindStored(store::Store& store,
                                                   const std::vector<store::NewJob>& jobs) {
  std::vector<std::string> ids;
  bool has_all = false;
  const absl::Status status = store.Read([&](store::Reader& reader) {
    for (const store::NewJob& job : jobs) {
      const auto stored = reader.FindRequest(job.request_id);
      if (job.request_id.empty() || !stored || stored->digest != job.digest) return;
      if (job.rerun && scheduler::AnswerRerun(reader.StandingOf(stored->id.job)) !=
                           scheduler::RerunAnswer::kKeep) {
        return;
      }
      for (size_t i = 0; i < job.count(); ++i) ids.push_back(stored->id.Plus(i).ToString());
    }
    has_all = true;
  });
  return status.ok() && has_all ? std::optional(std::move(ids)) : std::nullopt;
}

// Whether what the coordinator has heard, or is about to hear, may bear on its admission.
bool DependsOnNews(const store::NewJob& job) {
  return job.rerun || job.session != 0 || !job.options.parent_id().empty() ||
         !job.source_id.empty();
}

// Puts a nested job under its parent.
absl::Status Adopt(Writer& writer, store::NewJob& job) {
  if (job.options.parent_id().empty()) return absl::OkStatus();
  job.parent = writer.Resolve(job.options.parent_id());
  if (writer.StandingOf(job.parent).doomed()) {
    return absl::FailedPreconditionError("the parent job has failed, or been cancelled");
  }
  const int32_t priority = writer.Options(job.parent).priority();
  if (priority == INT32_MAX) {
    return absl::FailedPreconditionError("a job of the highest priority can have no children");
  }
  job.options.set_priority(std::max(job.options.priority(), priority + 1));
  return absl::OkStatus();
}

// Ties a job to the one whose result is its input.
absl::Status Chain(Writer& writer, store::Blobs& blobs, store::NewJob& job) {
  if (job.source_id.empty()) return absl::OkStatus();
  job.source = writer.Resolve(job.source_id);
  const v1::Job source = writer.Status(job.source);
  if (source.kind() == v1::JOB_KIND_CALL) {
    return absl::InvalidArgumentError("a call has one value, so it cannot be a source of items");
  }
  // It may outlast a source that is not durable. One that is unfinished is synced at its end.
  if (!store::IsFinal(source.state())) return absl::OkStatus();
  return blobs.Sync(writer.UnsyncedBlobs(job.source));
}

}  // namespace

struct Coordinator::Batch {
  std::vector<store::NewJob> jobs;
  Submitted done;
  std::vector<std::string> ids;
  int64_t room_needed = 0;  // Set if it was refused for want of that.
  int tries = 0;
};

void Coordinator::Submit(std::vector<store::NewJob> jobs, Submitted done) {
  Post(ProposalFor(std::make_shared<Batch>(std::move(jobs), std::move(done))));
}

void Coordinator::SubmitHere(std::vector<store::NewJob> jobs, Submitted done) {
  std::unique_lock turn(turn_, std::defer_lock);
  if (std::ranges::any_of(jobs, DependsOnNews) || !turn.try_lock() || !is_asleep_ || stalled_) {
    if (turn) turn.unlock();
    return Submit(std::move(jobs), std::move(done));
  }
  const concurrent::Deadline now = concurrent::Clock::now();
  const bool is_lone = jobs.size() == 1 && jobs.front().count() == 1;
  const int priority = is_lone ? jobs.front().options.priority() : 0;
  const bool is_like_the_last = std::exchange(last_priority_, priority) == priority;
  if (!is_lone || !is_like_the_last || !IsInLoop(now)) {
    ScheduleGathered();
  } else if (!gather_until_) {
    gather_until_ = now + kDispatchDelay;
  }
  deferring_ = true;
  ledger_.CommitAhead(ProposalFor(std::make_shared<Batch>(std::move(jobs), std::move(done))));
  admitted_this_turn_ = 0;
  driver_.Settle();
  driver_.CarryOutEarly();
  const bool is_awaited = driver_.IsAwaited();
  deferring_ = is_awaited || gather_until_ || !ledger_.empty();
  const bool sleeps_too_long = is_awaited || wakes_at_ > NextDeadline();
  turn.unlock();
  if (sleeps_too_long) requests_.Send(nullptr);
}

bool Coordinator::IsInLoop(concurrent::Deadline arrival) const {
  return arrival < last_acceptance_ + kProducerPause && !is_newly_watched_;
}

void Coordinator::ScheduleGathered() {
  gather_until_.reset();
  for (scheduler::Admitted& job : std::exchange(gathered_, {})) driver_.Handle(std::move(job));
}

Ledger::Proposal Coordinator::ProposalFor(const std::shared_ptr<Batch>& batch) {
  const bool durable = batch->jobs.empty() || batch->jobs.front().session == 0;
  const concurrent::Deadline arrival = concurrent::Clock::now();
  const auto done = [this, batch, durable, arrival](const absl::Status& status) {
    // The client sends it again after that, and so still needs its uploads.
    if (wire::IsStopping(status)) return batch->done(status);
    // A repeat writes nothing, but has shared the failure of its commit.
    if (auto ids = status.ok() || !durable ? std::nullopt : FindStored(store_, batch->jobs)) {
      batch->ids = *std::move(ids);
      return Answer(*batch, absl::OkStatus());
    }
    if (!status.ok() && batch->room_needed > 0 && ++batch->tries < kMaxTries) {
      return retention_.MakeRoom(batch->room_needed, [this, batch] { Post(ProposalFor(batch)); });
    }
    if (durable) {
      const concurrent::Deadline now = concurrent::Clock::now();
      if (IsInLoop(arrival)) driver_.DeferOutcomesUntil(now + kOutcomeDelay);
      last_acceptance_ = now;
      is_newly_watched_ = false;
    }
    Answer(*batch, status);
  };
  return ToProposal([this, batch](Writer& writer) { return Admit(writer, *batch); }, done,
                    durable ? store::Durability::kSynced : store::Durability::kWritten,
                    /*adds_work=*/true);
}

void Coordinator::Answer(Batch& batch, const absl::Status& status) {
  std::set<std::string> blobs;
  for (const store::NewJob& job : batch.jobs) blobs.insert(job.blobs.begin(), job.blobs.end());
  for (const std::string& blob : blobs) store_.blobs().Claim(blob);
  if (!status.ok()) retention_.RemoveBlobs({blobs.begin(), blobs.end()});
  status.ok() ? batch.done(std::move(batch.ids)) : batch.done(status);
}

absl::Status Coordinator::CheckRoom(Batch& batch, uint64_t bytes) {
  const Space::Measure space = space_.Now();
  retention_.Consider(space);
  // A child is how its parent finishes, so it may take half of what is kept for results.
  int64_t room = space.room_for_new_jobs();
  if (batch.jobs.front().parent != 0) room += (space.room - room) / 2;
  // A session's results are taken as they come, and its client could only fail its tasks.
  if (batch.jobs.front().session != 0) room = space.room;
  const int64_t lacking = static_cast<int64_t>(bytes) - room;
  if (lacking <= 0) return absl::OkStatus();
  batch.room_needed = space.room + lacking + space.capacity / 32;
  return absl::ResourceExhaustedError(space_.WhyFull(space));
}

absl::StatusOr<Coordinator::Followup> Coordinator::Admit(Writer& writer, Batch& batch) {
  std::map<std::string_view, Known> known;
  std::set<std::string_view> blobs;
  std::map<JobId, scheduler::Record> reopened;
  std::vector<JobId> replaced;
  size_t fresh = 0;
  uint64_t bytes = 0;
  for (store::NewJob& job : batch.jobs) {
    if (job.session != 0 && !sessions_.contains(job.session)) {
      return absl::AbortedError("the client's session has ended");
    }
    ABSL_RETURN_IF_ERROR(Adopt(writer, job));
    ABSL_ASSIGN_OR_RETURN(const bool repeat, IsRepeat(writer, job, known));
    if (repeat && !(job.rerun && Rerun(writer, known[job.request_id], reopened, replaced)))
      continue;
    ABSL_RETURN_IF_ERROR(Chain(writer, store_.blobs(), job));
    blobs.insert(job.blobs.begin(), job.blobs.end());
    fresh += job.count();
    bytes += job.work.size() + job.meta.size() + job.count() * kJobRowBytes;
    for (const std::string& arguments : job.series) bytes += arguments.size();
  }
  // Only on this thread can a blob not be collected between the check and the commit.
  for (const std::string_view blob : blobs)
    ABSL_RETURN_IF_ERROR(store_.blobs().Stat(blob).status());
  if (fresh > 0) {
    ABSL_RETURN_IF_ERROR(CheckRoom(batch, bytes));
  }
  if (const size_t added = fresh + reopened.size(); added > 0) {
    ABSL_RETURN_IF_ERROR(ReserveQueueSpace(added));
  }

  for (const JobId job : replaced) writer.DropRequestId(job);
  std::vector<Followup> again;
  again.reserve(reopened.size());
  for (const auto& [job, last] : reopened) again.push_back(Reopen(writer, job, last));
  std::vector<std::pair<store::PublicId, store::NewJob*>> inserted;
  batch.ids.clear();  // Of a try whose commit has failed.
  for (store::NewJob& job : batch.jobs) {
    // Without a request id, a job is never one that came before.
    std::optional<store::PublicId>& id = known[job.request_id].id;
    if (!id || job.request_id.empty()) id = inserted.emplace_back(writer.Insert(job), &job).first;
    for (size_t i = 0; i < job.count(); ++i) batch.ids.push_back(id->Plus(i).ToString());
  }
  return [this, again = std::move(again), inserted = std::move(inserted)] {
    for (const Followup& followup : again) followup();
    for (const auto& [id, job] : inserted) OnStored(id, *job);
  };
}

void Coordinator::OnStored(const store::PublicId& id, store::NewJob& job) {
  scheduler::Admitted admitted = ToAdmitted({.job = id.job,
                                             .kind = job.kind,
                                             .options = job.options,
                                             .bundle = job.bundle,
                                             .parent = job.parent,
                                             .source = job.source,
                                             .durable = job.session == 0,
                                             .session = job.session});
  if (job.kind != v1::JOB_KIND_LANE) stats_.Submitted(job.count());
  for (size_t i = 0; i < job.count(); ++i, ++admitted.job) {
    gather_until_ ? gathered_.push_back(admitted) : driver_.Handle(admitted);
  }
  runs_.Keep(id, job);
}

Coordinator::Followup Coordinator::Reopen(Writer& writer, JobId job,
                                          const scheduler::Record& last) {
  reads_.Forget(job);
  writer.Reopen(job, scheduler::Reopened(last));
  return [this, admitted = ToAdmitted(writer.Definition(job))] {
    stats_.Submitted(1);
    results_.deliveries().Forget(admitted.job);
    driver_.Handle(admitted);
  };
}

void Coordinator::Retry(std::string job_id, Done done) {
  const auto change = [this,
                       job_id = std::move(job_id)](Writer& writer) -> absl::StatusOr<Followup> {
    const JobId job = writer.Resolve(job_id);
    const scheduler::Standing standing = writer.StandingOf(job);
    switch (scheduler::AnswerRetry(standing)) {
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
    return Reopen(writer, job, standing.record);
  };
  Propose(change, std::move(done), store::Durability::kSynced, /*adds_work=*/true);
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
  Post([this, made = std::move(made),
        needed = space.room + lacking() + space.capacity / 32](bool running) {
    if (running) retention_.MakeRoom(needed, [made] { made->set_value(); });
  });
  answer.wait_for(std::chrono::seconds(10));
  space = space_.Now();
  return lacking() <= 0 ? absl::OkStatus() : absl::ResourceExhaustedError(space_.WhyFull(space));
}

}  // namespace treadle::coordinator
