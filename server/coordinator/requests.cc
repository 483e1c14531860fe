// What clients ask the coordinator for, other than that jobs be run.
#include "server/coordinator/coordinator.h"
#include "server/posix/random.h"
#include "server/scheduler/reruns.h"
#include "server/wire/errors.h"

namespace treadle::coordinator {

using store::Writer;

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
    commits_.Add(store::Durability::kWritten,
                 [session](Writer& writer) { writer.EndSession(session); });
  });
}

void Coordinator::Detach(JobId job) {
  Post([this, job](bool running) {
    if (!running) return;
    commits_.Add(store::Durability::kWritten, [job](Writer& writer) { writer.Detach(job); });
  });
}

void Coordinator::Cancel(std::string job_id, Done done) {
  const auto write = [this, job_id = std::move(job_id)](Writer& writer) -> Followup {
    const JobId job = writer.Resolve(job_id);
    if (!scheduler::CanCancel(writer.StoredStateOf(job))) return nullptr;
    writer.MarkCancelling(job);
    return [this, job] {
      deferring_ = has_cancelled_ = true;
      driver_.Handle(scheduler::CancelRequested{job});
    };
  };
  Propose({.write = write, .done = std::move(done)});
}

void Coordinator::SetPaused(std::string queue, bool paused, Done done) {
  const scheduler::QueuePaused event{.queue = std::move(queue), .paused = paused};
  const auto write = [this, event](Writer& writer) -> Followup {
    writer.SetPaused(event.queue, event.paused);
    return [this, event] { driver_.Handle(event); };
  };
  Propose({.write = write, .done = std::move(done)});
}

void Coordinator::TakeResult(Take take) {
  Post([this, take = std::move(take)](bool running) {
    running ? results_.Wait(take) : take.reply(wire::StoppingError());
  });
}

void Coordinator::Leave(uint64_t consumer) {
  Post([this, consumer](bool running) {
    if (running) results_.Leave(consumer);
  });
}

void Coordinator::Ack(std::string job_id, Done done) {
  Propose({.write = [this, job_id = std::move(job_id)](
                        Writer& writer) { return results_.Ack(writer, job_id); },
           .done = std::move(done)});
}

void Coordinator::Nack(std::string job_id, double delay_seconds, Done done) {
  const auto write = [this, job_id = std::move(job_id), delay_seconds](Writer& writer) {
    return results_.Nack(writer, job_id, delay_seconds);
  };
  Propose({.write = write, .done = std::move(done)});
}

void Coordinator::Settle(const v1::SettleDeliveriesRequest& request,
                         v1::SettleDeliveriesResponse& response, Done done) {
  const bool writes = request.action() != v1::SettleDeliveriesRequest::ACTION_RENEW;
  Propose(
      {.write = [&, this](Writer& writer) { return results_.Settle(writer, request, response); },
       .done = std::move(done),
       .durability = DurabilityOf(writes)});
}

}  // namespace treadle::coordinator
