// What clients ask the coordinator for. Each change checks first and writes after, since a refusal
// rolls nothing back.
#include <map>
#include <memory>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/translate.h"

namespace treadle::coordinator {
namespace {

using store::Writer;

absl::Status Conflict(std::string_view request_id) {
  return absl::AlreadyExistsError(absl::StrCat("the request id '",
                                               absl::Utf8SafeCHexEscape(request_id),
                                               "' was already used for a different job"));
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
  auto batch = std::make_shared<Batch>(std::move(jobs));
  Propose([this, batch](Writer& writer) { return Admit(writer, batch->jobs, batch->ids); },
          [batch, done = std::move(done)](const absl::Status& status) {
            status.ok() ? done(std::move(batch->ids)) : done(status);
          });
}

absl::StatusOr<Coordinator::Followup> Coordinator::Admit(Writer& writer,
                                                         const std::vector<store::NewJob>& jobs,
                                                         std::vector<std::string>& ids) {
  ids.resize(jobs.size());
  std::map<std::string_view, size_t> first_with_id;
  std::vector<size_t> fresh;
  uint64_t bytes = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const store::NewJob& job = jobs[i];
    if (!job.request_id.empty()) {
      if (const auto [first, added] = first_with_id.emplace(job.request_id, i); !added) {
        if (jobs[first->second].digest != job.digest) return Conflict(job.request_id);
        continue;
      }
      if (const auto earlier = writer.FindRequest(job.request_id)) {
        if (earlier->digest != job.digest) return Conflict(job.request_id);
        ids[i] = earlier->id.ToString();
        continue;
      }
    }
    // Only on this thread can a blob not be collected between the check and the commit.
    for (const std::string& blob : job.blobs) {
      if (const auto info = store_.blobs().Stat(blob); !info.ok()) return info.status();
    }
    fresh.push_back(i);
    bytes += job.work.size() + job.meta.size();
  }
  if (!fresh.empty()) {
    retention_.Measure(writer);
    if (const absl::Status room = CheckRoom(bytes, bytes); !room.ok()) return room;
    if (const absl::Status space = ReserveQueueSpace(fresh.size()); !space.ok()) return space;
  }

  std::vector<scheduler::Admitted> admitted;
  for (const size_t i : fresh) {
    const store::PublicId id = writer.Insert(jobs[i]);
    ids[i] = id.ToString();
    admitted.push_back(
        ToAdmitted({.job = id.job, .kind = jobs[i].kind, .options = jobs[i].options}));
  }
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (ids[i].empty()) ids[i] = ids[first_with_id.at(jobs[i].request_id)];
  }
  return [this, &jobs, admitted = std::move(admitted)] {
    for (const store::NewJob& job : jobs) {
      for (const std::string& blob : job.blobs) store_.blobs().Claim(blob);
    }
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
        bool incomplete = state != v1::JOB_STATE_SUCCEEDED;
        writer.ForEachItemFailure(job, 0, [&](const v1::Failure&) { return !(incomplete = true); });
        if (!incomplete) {
          return absl::FailedPreconditionError("the job succeeded, so there is nothing to retry");
        }
        if (const absl::Status space = ReserveQueueSpace(1); !space.ok()) return space;
        return [this, admitted = ToAdmitted(writer.Reopen(job))] {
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
        if (const absl::Status final = RequireFinal(writer, job); !final.ok()) return final;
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
        if (const absl::Status final = RequireFinal(writer, job); !final.ok()) return final;
        writer.Hold(job, absl::Now() + absl::FromChrono(delay));
        return [this, job, delay] { results_.PutBackAt(job, concurrent::Clock::now() + delay); };
      },
      std::move(done));
}

}  // namespace treadle::coordinator
