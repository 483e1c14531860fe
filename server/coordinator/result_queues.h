// Hands final jobs to the consumers that wait for them. The queues are in the store, and their
// rules in scheduler::Deliveries. For the coordinator's thread only.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/concurrent/waiter.h"
#include "server/coordinator/commit_batch.h"
#include "server/scheduler/deliveries.h"

namespace treadle::coordinator {

// One consumer's request for one job, or one batch.
struct Take {
  uint64_t consumer = 0;  // Not zero.
  std::string queue;
  uint32_t batch_size = 0;
  concurrent::Deadline give_up = concurrent::kNever;
  std::optional<concurrent::Clock::duration> lease;
  // Called once; with no job if the wait ran out.
  std::function<void(absl::StatusOr<v1::TakeResultsResponse>)> reply;
};

class ResultQueues {
 public:
  ResultQueues(CommitBatch& commits, uint32_t max_deliveries, uint64_t seed)
      : commits_(commits), deliveries_(max_deliveries, seed) {}

  // Takes over the jobs that were held when the daemon last ran.
  void Recover(store::Reader& reader);
  void Wait(Take take);
  // Fails the consumer's request, if it has one, and puts back the jobs that it holds.
  void Leave(uint64_t consumer);
  // Fails every request.
  void Close(const absl::Status& why);
  // Says that the queue may have a job to deliver.
  void Offer(const std::string& queue);
  // The job has left its queue, to run again.
  void Forget(store::JobId job) { deliveries_.Forget(job); }

  // The writes of proposals, for the calls of these names in service.proto.
  absl::StatusOr<Followup> Ack(store::Writer& writer, std::string_view job_id);
  absl::StatusOr<Followup> Nack(store::Writer& writer, std::string_view job_id, double seconds);
  Followup Settle(store::Writer& writer, const v1::SettleDeliveriesRequest& request,
                  v1::SettleDeliveriesResponse& response);

  // Acts on the deadlines that have passed, and proposes the deliveries that may be possible.
  void Tick();
  concurrent::Deadline NextDeadline() const;

 private:
  using Lease = scheduler::Deliveries::Lease;
  using Ticket = scheduler::Deliveries::Ticket;

  struct Handout {
    v1::TakeResultsResponse response;
    std::vector<Lease> leases;
  };

  // Each of these two is empty if the ticket no longer counts.
  Followup Acknowledge(store::Writer& writer, const Ticket& ticket);
  Followup Postpone(store::Writer& writer, const Ticket& ticket, double seconds);
  void PutBack(std::vector<Lease> leases);
  void ProposeDeliveries(const std::string& queue);
  Handout Deliver(store::Writer& writer, const Take& take);
  void Dismiss(const std::function<bool(const Take&)>& which, const absl::Status& why);

  CommitBatch& commits_;
  scheduler::Deliveries deliveries_;
  std::map<std::string, std::deque<Take>> waiting_;  // None is empty.
  std::set<std::string> offered_;
};

}  // namespace treadle::coordinator
