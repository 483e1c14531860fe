// Hands final jobs to consumers, and takes them back from those that do not acknowledge them. The
// queues themselves are in the store; this holds who waits and who has what. For the coordinator's
// thread only.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/concurrent/waiter.h"
#include "server/coordinator/ledger.h"

namespace treadle::coordinator {

inline constexpr std::string_view kDeadLetterSuffix = ".dead";

// One consumer's request for one job.
struct Take {
  uint64_t consumer = 0;  // Not zero.
  std::string queue;
  concurrent::Deadline give_up = concurrent::kNever;
  std::optional<concurrent::Clock::duration> lease;
  // Called once; with no job if the wait ran out.
  std::function<void(absl::StatusOr<std::optional<v1::Job>>)> reply;
};

class ResultQueues {
 public:
  // A job that comes back after `max_deliveries` moves to its queue's dead-letter queue.
  ResultQueues(Ledger& ledger, uint32_t max_deliveries)
      : ledger_(ledger), max_deliveries_(max_deliveries) {}

  void Wait(Take take);
  // Fails the consumer's request, if it has one, and puts back the jobs that it holds.
  void Leave(uint64_t consumer);
  // Fails every request.
  void Close(const absl::Status& why);

  // Says that the queue may have a job to deliver.
  void Offer(const std::string& queue);
  // Puts the job back at `when`, whoever holds it.
  void PutBackAt(store::JobId job, concurrent::Deadline when) { Hold(job, 0, when); }
  // The job has left its queue.
  void Forget(store::JobId job);

  // Acts on the deadlines that have passed, and proposes the deliveries that may be possible.
  void Settle();
  concurrent::Deadline NextDeadline() const;

 private:
  struct Holder {
    uint64_t consumer = 0;
    concurrent::Deadline until;
  };

  void Hold(store::JobId job, uint64_t consumer, concurrent::Deadline until);
  void PutBack(store::JobId job);
  void ProposeDeliveries(const std::string& queue);
  void Dismiss(const std::function<bool(const Take&)>& which, const absl::Status& why);

  Ledger& ledger_;
  const uint32_t max_deliveries_;

  std::map<std::string, std::deque<Take>> waiting_;  // None is empty.
  std::set<std::string> offered_;
  std::map<store::JobId, Holder> held_;
  std::set<std::pair<uint64_t, store::JobId>> by_consumer_;
  std::set<std::pair<concurrent::Deadline, store::JobId>> by_deadline_;
};

}  // namespace treadle::coordinator
