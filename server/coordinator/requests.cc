// What clients ask the coordinator for, other than that jobs be run. Each change checks first and
// writes after, since a refusal rolls nothing back.
#include "absl/status/status_macros.h"
#include "server/coordinator/coordinator.h"
#include "server/posix/random.h"

namespace treadle::coordinator {
namespace {

using scheduler::Deliveries;
using store::Writer;

absl::Status RequireFinal(Writer& writer, JobId job) {
  if (writer.Entry(job)) return absl::OkStatus();
  return absl::FailedPreconditionError("the job has not finished, so it is on no result queue");
}

}  // namespace

uint64_t Coordinator::OpenSession() {
  // Random, so that a client cannot take a session of an earlier daemon for one of this.
  const uint64_t session = std::stoull(posix::RandomHex(7), nullptr, 16) + 1;
  Post([this, session](bool running) {
    if (running) sessions_.insert(session);
  });
  return session;
}

void Coordinator::EndSession(uint64_t session) {
  Post([this, session](bool running) {
    if (!running) return;
    sessions_.erase(session);
    driver_.Handle(scheduler::SessionEnded{session});
    ledger_.Record(store::Durability::kWritten,
                   [session](Writer& writer) { writer.EndSession(session); });
  });
}

void Coordinator::Disown(JobId job) {
  Post([this, job](bool running) {
    if (!running) return;
    ledger_.Record(store::Durability::kWritten, [job](Writer& writer) { writer.Disown(job); });
  });
}

void Coordinator::Cancel(std::string job_id, Done done) {
  Propose(
      [this, job_id = std::move(job_id)](Writer& writer) -> Followup {
        const JobId job = writer.Resolve(job_id);
        if (writer.StandingOf(job).state != scheduler::Standing::State::kUnfinished) return nullptr;
        writer.MarkCancelling(job);
        return [this, job] {
          deferring_ = has_cancelled_ = true;
          driver_.Handle(scheduler::CancelRequested{job});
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
    running ? results_.Wait(take) : take.reply(wire::StoppingError());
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
        // Reading it may have let it go already.
        if (writer.HasExpired(job_id)) return Followup();
        const JobId job = writer.Resolve(job_id);
        ABSL_RETURN_IF_ERROR(RequireFinal(writer, job));
        Deliveries::Acknowledge(writer, {.job = job});
        return [this, job] { results_.deliveries().Forget(job); };
      },
      std::move(done));
}

void Coordinator::Nack(std::string job_id, double delay_seconds, Done done) {
  Propose(
      [this, job_id = std::move(job_id),
       delay_seconds](Writer& writer) -> absl::StatusOr<Followup> {
        const JobId job = writer.Resolve(job_id);
        ABSL_RETURN_IF_ERROR(RequireFinal(writer, job));
        return Postpone(writer, {.job = job}, delay_seconds);
      },
      std::move(done));
}

Coordinator::Followup Coordinator::Postpone(Writer& writer, const Deliveries::Ticket& ticket,
                                            double seconds) {
  const auto delay = concurrent::Seconds(seconds);
  const auto lease = Deliveries::Postpone(
      writer, ticket, concurrent::Clock::now() + delay,
      std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now()) +
          std::chrono::floor<std::chrono::microseconds>(delay));
  if (!lease) return nullptr;
  return [this, lease = *lease] { results_.deliveries().Hold(lease); };
}

void Coordinator::Settle(const v1::SettleDeliveriesRequest& request,
                         v1::SettleDeliveriesResponse& response, Done done) {
  using Asked = v1::SettleDeliveriesRequest;
  const auto change = [this, &request, &response](Writer& writer) -> Followup {
    response.Clear();
    std::vector<Followup> followups;
    for (int i = 0; i < request.job_ids_size(); ++i) {
      const Deliveries::Ticket ticket{.job = writer.Find(request.job_ids(i)).value_or(0),
                                      .token = request.tokens(i)};
      Followup followup;
      if (request.action() == Asked::ACTION_NACK) {
        followup = Postpone(writer, ticket, request.seconds());
      } else if (request.action() == Asked::ACTION_RENEW) {
        const auto until = concurrent::Clock::now() + concurrent::Seconds(request.seconds());
        if (results_.deliveries().Renew(ticket, until)) followup = [] {};
      } else if (Deliveries::Acknowledge(writer, ticket)) {
        followup = [this, job = ticket.job] { results_.deliveries().Forget(job); };
      }
      response.add_settled(followup != nullptr);
      if (followup) followups.push_back(std::move(followup));
    }
    return [followups = std::move(followups)] {
      for (const Followup& followup : followups) followup();
    };
  };
  const bool writes = request.action() != Asked::ACTION_RENEW;
  Propose(change, std::move(done),
          writes ? store::Durability::kSynced : store::Durability::kWritten);
}

}  // namespace treadle::coordinator
