// The one thread that changes anything. Each turn it takes in all the requests and engine reports
// that have arrived, commits what follows from them in one transaction, and only then answers,
// dispatches and publishes. What arrives during a commit joins the next, so commits group by
// themselves under load. Writes that nobody waits for may stay a moment for the next commit.
//
// While that thread sleeps, another may take its place for one commit: see SubmitHere(). What is
// said to be for the coordinator's thread is for whichever holds `turn_`.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/concurrent/channel.h"
#include "server/coordinator/driver.h"
#include "server/coordinator/hub.h"
#include "server/coordinator/ledger.h"
#include "server/coordinator/reads.h"
#include "server/coordinator/result_queues.h"
#include "server/coordinator/retention.h"
#include "server/wire/errors.h"

namespace treadle::coordinator {

class Coordinator {
 public:
  struct Options {
    scheduler::Scheduler::Options scheduler;
    Retention::Options retention;
    uint64_t max_store_bytes = UINT64_MAX;
    size_t max_unfinished_jobs = 1'000'000;
    uint32_t max_deliveries = 10;
  };

  // Each is called once, as a rule on the coordinator's thread, so it must not block.
  using Done = std::function<void(const absl::Status&)>;
  using Submitted = std::function<void(absl::StatusOr<std::vector<std::string>>)>;

  Coordinator(const Options& options, store::Store& store, supervisor::Supervisor& supervisor,
              activity::JobStats& stats);

  // One lasting thread calls these two, in order.

  // Recovers the stored jobs and waits for an engine of each runtime. If one cannot start,
  // environments() says why.
  absl::Status Start();
  // Returns once Stop() has had its effect.
  void Run();

  // Any thread may call the rest. Their meanings are those of the calls in service.proto.

  // Running jobs get `grace_seconds` to finish; the others stay stored.
  void Stop(double grace_seconds);

  void Submit(std::vector<store::NewJob> jobs, Submitted done);
  // The same, for a thread that has nothing else to do. If the coordinator is idle, that thread
  // makes the commit itself, since waking another would take a good part of the time.
  void SubmitHere(std::vector<store::NewJob> jobs, Submitted done);
  // Returns the new session's id, which jobs may name until it is ended.
  uint64_t OpenSession();
  void EndSession(uint64_t session);
  // Its session has sent the job's outcome, and has no more use for it.
  void Disown(JobId job);
  // It does not wait for a commit.
  void MarkRead(std::string_view job_id);
  // Whether there are writes that wait for a commit; and to have them committed now.
  bool has_deferred_writes() const { return deferring_; }
  void Flush(Done done);
  void Cancel(std::string job_id, Done done);
  void Retry(std::string job_id, Done done);
  void SetPaused(std::string queue, bool paused, Done done);

  // Returns false, and will not reply, if the coordinator has stopped.
  bool TakeResult(Take take);
  // The consumer will ask for nothing more.
  void Leave(uint64_t consumer);
  void Ack(std::string job_id, Done done);
  void Nack(std::string job_id, double delay_seconds, Done done);
  // The messages must last until `done`.
  void Settle(const v1::SettleDeliveriesRequest& request, v1::SettleDeliveriesResponse& response,
              Done done);

  // RESOURCE_EXHAUSTED unless an upload may grow by `bytes`. It may wait while room is made, so it
  // is not for the coordinator's thread.
  absl::Status AwaitRoom(uint64_t bytes);
  const Environments& environments() const { return driver_.environments(); }
  Hub& hub() { return hub_; }

 private:
  // Runs on the coordinator's thread with true; or, once that has stopped, anywhere with false. An
  // empty one only starts a turn.
  using Request = std::function<void(bool running)>;
  // Writes, and returns what to do once that is committed.
  using Followup = std::function<void()>;
  using Change = std::function<absl::StatusOr<Followup>(store::Writer&)>;

  struct Batch;

  // coordinator.cc: the loop.
  absl::Status Recover();
  void Turn();
  concurrent::Deadline NextDeadline() const;
  void Receive(std::unique_lock<std::mutex>& turn);
  void SettleReads();
  void Post(Request request);
  void Post(Ledger::Proposal proposal);
  void Serve(const Request& request);
  static Ledger::Proposal ToProposal(Change change, Done done, store::Durability durability,
                                     bool adds_work);
  void Propose(Change change, Done done, store::Durability durability = store::Durability::kSynced,
               bool adds_work = false);

  // admission.cc: new jobs, and those that run again.
  Ledger::Proposal ProposalFor(const std::shared_ptr<Batch>& batch);
  void Answer(Batch& batch, const absl::Status& status);
  absl::StatusOr<Followup> Admit(store::Writer& writer, Batch& batch);
  Followup Reopen(store::Writer& writer, JobId job, const scheduler::Record& last);
  bool IsInLoop(concurrent::Deadline arrival) const;
  void OnStored(const store::PublicId& id, store::NewJob& job);
  void ScheduleGathered();
  absl::Status CheckRoom(Batch& batch, uint64_t bytes);
  absl::Status ReserveQueueSpace(size_t jobs);

  // requests.cc: what else clients ask for.
  // Null if the ticket no longer counts.
  Followup Postpone(store::Writer& writer, const scheduler::Deliveries::Ticket& ticket,
                    double seconds);

  const Options options_;
  store::Store& store_;
  supervisor::Supervisor& supervisor_;
  activity::JobStats& stats_;
  concurrent::Channel<Request> requests_{concurrent::kUnbounded};
  Hub hub_{[this] {
    is_newly_watched_ = true;
    if (deferring_) Post([](bool) {});
  }};
  Ledger ledger_{store_};
  Space space_{options_.max_store_bytes, store_};
  ResultQueues results_{ledger_, options_.max_deliveries, options_.scheduler.seed};
  Retention retention_{options_.retention, store_, ledger_, space_};
  Runs runs_{store_};
  Reads reads_{ledger_};
  Driver driver_;

  // The coordinator's thread lets go of it only to sleep.
  std::mutex turn_;
  std::atomic<bool> is_asleep_ = false;
  concurrent::Deadline wakes_at_;

  std::set<uint64_t> sessions_;
  size_t admitted_this_turn_ = 0;
  concurrent::Deadline last_acceptance_;        // Of durable jobs.
  std::atomic<bool> is_newly_watched_ = false;  // Since that acceptance.
  int last_priority_ = 0;  // Of a lone job. One of another priority does not gather.
  // Stored jobs of a producer in a loop. The scheduler gets them together: at that time, or before
  // any request is served.
  std::vector<scheduler::Admitted> gathered_;
  std::optional<concurrent::Deadline> gather_until_;
  concurrent::Deadline last_event_;
  std::atomic<bool> deferring_ = false;
  // In this turn. A queued job then ends in the next, for which a request for its status waits.
  bool has_cancelled_ = false;
  // While facts cannot be stored, engines are not heard, and so come to a halt.
  bool stalled_ = false;
  concurrent::Deadline give_up_ = concurrent::kNever;  // On a stop that is stalled.
};

}  // namespace treadle::coordinator
