// What clients ask the coordinator for. Each change checks first and writes after, since a refusal
// rolls nothing back.
#include <map>
#include <memory>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/translate.h"
#include "server/posix/random.h"

namespace treadle::coordinator {
namespace {

using store::Writer;

// What a request id stands for.
struct Known {
  std::string digest;
  std::string id;  // Empty until the job is stored.
};

// Whether the job's request id has been used, in the store or earlier in its batch.
absl::StatusOr<bool> IsRepeat(Writer& writer, const store::NewJob& job,
                              std::map<std::string_view, Known>& known) {
  if (job.request_id.empty()) return false;
  const auto [entry, added] = known.try_emplace(job.request_id, Known{.digest = job.digest});
  if (added) {
    const auto stored = writer.FindRequest(job.request_id);
    if (!stored) return false;
    entry->second = {.digest = stored->digest, .id = stored->id.ToString()};
  }
  if (entry->second.digest == job.digest) return true;
  return absl::AlreadyExistsError(absl::StrCat("the request id '",
                                               absl::Utf8SafeCHexEscape(job.request_id),
                                               "' was already used for a different job"));
}

// Puts a nested job under its parent.
absl::Status Adopt(Writer& writer, store::NewJob& job) {
  if (job.options.parent_id().empty()) return absl::OkStatus();
  job.parent = writer.Resolve(job.options.parent_id());
  if (writer.IsDoomed(job.parent)) {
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

absl::Status RequireFinal(Writer& writer, JobId job) {
  if (store::IsFinal(writer.Status(job).state())) return absl::OkStatus();
  return absl::FailedPreconditionError("the job has not finished, so it is on no result queue");
}

}  // namespace

void Coordinator::Submit(std::vector<store::NewJob> jobs, Submitted done) {
  struct Batch {
    std::vector<store::NewJob> jobs;
    std::vector<std::string> ids;
  };
  const bool durable = jobs.empty() || jobs.front().session == 0;
  auto batch = std::make_shared<Batch>(std::move(jobs));
  Propose([this, batch](Writer& writer) { return Admit(writer, batch->jobs, batch->ids); },
          [this, batch, done = std::move(done)](const absl::Status& status) {
            // The client sends it again after that, and so still needs its uploads.
            if (status == StoppingError()) return done(status);
            std::set<std::string> blobs;
            for (const store::NewJob& job : batch->jobs)
              blobs.insert(job.blobs.begin(), job.blobs.end());
            for (const std::string& blob : blobs) store_.blobs().Claim(blob);
            if (!status.ok()) retention_.RemoveBlobs({blobs.begin(), blobs.end()});
            status.ok() ? done(std::move(batch->ids)) : done(status);
          },
          durable ? store::Durability::kSynced : store::Durability::kWritten);
}

absl::StatusOr<Coordinator::Followup> Coordinator::Admit(Writer& writer,
                                                         std::vector<store::NewJob>& jobs,
                                                         std::vector<std::string>& ids) {
  std::map<std::string_view, Known> known;
  std::set<std::string_view> blobs;
  size_t fresh = 0;
  uint64_t bytes = 0;
  for (store::NewJob& job : jobs) {
    if (job.session != 0 && !sessions_.contains(job.session)) {
      return absl::AbortedError("the client's session has ended");
    }
    ABSL_RETURN_IF_ERROR(Adopt(writer, job));
    ABSL_ASSIGN_OR_RETURN(const bool repeat, IsRepeat(writer, job, known));
    if (repeat) continue;
    ABSL_RETURN_IF_ERROR(Chain(writer, store_.blobs(), job));
    blobs.insert(job.blobs.begin(), job.blobs.end());
    ++fresh;
    bytes += job.work.size() + job.meta.size();
  }
  // Only on this thread can a blob not be collected between the check and the commit.
  for (const std::string_view blob : blobs)
    ABSL_RETURN_IF_ERROR(store_.blobs().Stat(blob).status());
  if (fresh > 0) {
    retention_.Measure(writer);
    ABSL_RETURN_IF_ERROR(CheckRoom(bytes, bytes));
    ABSL_RETURN_IF_ERROR(ReserveQueueSpace(fresh));
  }

  std::vector<scheduler::Admitted> admitted;
  for (const store::NewJob& job : jobs) {
    // Without a request id, a job is never one that came before.
    std::string& id = known[job.request_id].id;
    if (id.empty() || job.request_id.empty()) {
      const store::PublicId stored = writer.Insert(job);
      id = stored.ToString();
      admitted.push_back(ToAdmitted({.job = stored.job,
                                     .kind = job.kind,
                                     .options = job.options,
                                     .bundle = job.bundle,
                                     .parent = job.parent,
                                     .source = job.source,
                                     .durable = job.session == 0}));
      admitted.back().policy.lane = job.lane;
    }
    ids.push_back(id);
  }
  return [this, admitted = std::move(admitted)] {
    stats_.Submitted(std::ranges::count(admitted, false, [](auto& it) { return it.policy.lane; }));
    for (const scheduler::Admitted& job : admitted) driver_.Handle(job);
  };
}

absl::Status Coordinator::ReserveQueueSpace(size_t jobs) {
  if (driver_.scheduler().unfinished_jobs() + admitted_this_turn_ + jobs >
      options_.max_unfinished_jobs) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is full: its limit (--max-queued-jobs) is ",
                     options_.max_unfinished_jobs, " unfinished jobs"));
  }
  admitted_this_turn_ += jobs;
  return absl::OkStatus();
}

uint64_t Coordinator::OpenSession() {
  // Random, so that a client cannot take a session of an earlier daemon for one of this.
  const uint64_t session = std::stoull(posix::RandomHex(7), nullptr, 16) + 1;
  Post([this, session](bool running) {
    if (running) sessions_.insert(session);
  });
  return session;
}

void Coordinator::EndSession(uint64_t session) {
  Propose(
      [this, session](Writer& writer) -> Followup {
        sessions_.erase(session);
        return [this, jobs = writer.EndSession(session)] {
          for (const JobId job : jobs) driver_.Handle(scheduler::CancelRequested{job});
        };
      },
      [](const absl::Status&) {}, store::Durability::kWritten);
}

void Coordinator::Disown(JobId job) {
  Propose(
      [job](Writer& writer) -> Followup {
        writer.Disown(job);
        return nullptr;
      },
      [](const absl::Status&) {}, store::Durability::kWritten);
}

void Coordinator::Cancel(std::string job_id, Done done) {
  Propose(
      [this, job_id = std::move(job_id)](Writer& writer) -> Followup {
        const JobId job = writer.Resolve(job_id);
        if (!writer.MarkCancelling(job)) return nullptr;
        return [this, job] { driver_.Handle(scheduler::CancelRequested{job}); };
      },
      std::move(done));
}

void Coordinator::Retry(std::string job_id, Done done) {
  Propose(
      [this, job_id = std::move(job_id)](Writer& writer) -> absl::StatusOr<Followup> {
        const JobId job = writer.Resolve(job_id);
        const v1::JobState state = writer.Status(job).state();
        if (!store::IsFinal(state)) return Followup();
        if (state == v1::JOB_STATE_SUCCEEDED && writer.FailedItems(job) == 0) {
          return absl::FailedPreconditionError("the job succeeded, so there is nothing to retry");
        }
        if (state == v1::JOB_STATE_SUCCEEDED && writer.IsSource(job)) {
          return absl::FailedPreconditionError(
              "the job's result is another job's input, so it must stay as it is");
        }
        ABSL_RETURN_IF_ERROR(ReserveQueueSpace(1));
        return [this, admitted = ToAdmitted(writer.Reopen(job))] {
          stats_.Submitted(1);
          results_.Forget(admitted.job);
          driver_.Handle(admitted);
        };
      },
      std::move(done));
}

void Coordinator::SetPaused(std::string queue, bool paused, Done done) {
  const scheduler::QueuePaused event{.queue = std::move(queue), .paused = paused};
  Propose(
      [this, event](Writer& writer) -> Followup {
        writer.SetPaused(event.queue, event.paused);
        return [this, event] { driver_.Handle(event); };
      },
      std::move(done));
}

bool Coordinator::TakeResult(Take take) {
  return requests_.Send([this, take = std::move(take)](bool running) {
    running ? results_.Wait(take) : take.reply(StoppingError());
  });
}

void Coordinator::Leave(uint64_t consumer) {
  Post([this, consumer](bool running) {
    if (running) results_.Leave(consumer);
  });
}

void Coordinator::Ack(std::string job_id, Done done) {
  Propose(
      [this, job_id = std::move(job_id)](Writer& writer) -> absl::StatusOr<Followup> {
        const JobId job = writer.Resolve(job_id);
        ABSL_RETURN_IF_ERROR(RequireFinal(writer, job));
        writer.Acknowledge(job);
        return [this, job] { results_.Forget(job); };
      },
      std::move(done));
}

void Coordinator::Nack(std::string job_id, double delay_seconds, Done done) {
  Propose(
      [this, job_id = std::move(job_id),
       delay = concurrent::Seconds(delay_seconds)](Writer& writer) -> absl::StatusOr<Followup> {
        const JobId job = writer.Resolve(job_id);
        ABSL_RETURN_IF_ERROR(RequireFinal(writer, job));
        writer.Hold(job, absl::Now() + absl::FromChrono(delay));
        return [this, job, delay] { results_.PutBackAt(job, concurrent::Clock::now() + delay); };
      },
      std::move(done));
}

}  // namespace treadle::coordinator
