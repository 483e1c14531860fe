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
#include "server/coordinator/read_marks.h"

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

  // Like a Done, it is called once, as a rule on the coordinator's thread, so it must not block.
  using Submitted = std::function<void(absl::StatusOr<std::vector<std::string>>)>;

  Coordinator(const Options& options, store::Store& store, supervisor::Supervisor& supervisor,
              activity::JobStats& stats);

  // One lasting thread calls these two, in order.

  // Recovers the stored jobs and waits for an engine of each runtime. If one cannot start,
  // runtimes() says why.
  absl::Status Start();
  // Returns once Stop() has had its effect.
  void Serve();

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
  void Detach(JobId job);
  // It does not wait for a commit.
  void MarkRead(std::string_view job_id);
  // Whether there are writes that wait for a commit; and to have them committed now.
  bool has_deferred_writes() const { return deferring_; }
  void Flush(Done done);
  void Cancel(std::string job_id, Done done);
  void Retry(std::string job_id, Done done);
  void SetPaused(std::string queue, bool paused, Done done);

  void TakeResult(Take take);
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
  const Runtimes& runtimes() const { return driver_.runtimes(); }
  Notifier& notifier() { return notifier_; }

 private:
  // Runs on the coordinator's thread with true; or, once that has stopped, anywhere with false. An
  // empty one only starts a turn.
  using Request = std::function<void(bool running)>;

  struct Submission;

  // coordinator.cc: the loop.
  absl::Status Recover();
  void Turn();
  concurrent::Deadline NextDeadline() const;
  void Receive(std::unique_lock<std::mutex>& turn);
  void ProposeReadMarks();
  void Handle(const Request& request);
  // Any thread may call these two. The proposal must have its `done`.
  void Post(Request request);
  void Propose(Proposal proposal);

  // submissions.cc: new jobs, and those that run again.
  Proposal ProposalFor(const std::shared_ptr<Submission>& submission);
  absl::StatusOr<Followup> Admit(store::Writer& writer, Submission& submission);
  absl::Status CheckRoom(Submission& submission, uint64_t bytes);
  absl::Status ReserveQueueSpace(size_t jobs);
  void Answer(Submission& submission, absl::StatusOr<std::vector<std::string>> ids);
  void OnInserted(const store::PublicId& id, store::NewJob& job);
  void OnReopened(const scheduler::Admitted& admitted);
  void ScheduleGathered();

  const Options options_;
  store::Store& store_;
  supervisor::Supervisor& supervisor_;
  activity::JobStats& stats_;
  concurrent::Channel<Request> requests_{concurrent::kUnbounded};
  Pacing pacing_;
  Notifier notifier_{[this] {
    pacing_.OnWatch();
    if (deferring_) Post([](bool) {});
  }};
  CommitBatch commits_{store_};
  Space space_{options_.max_store_bytes, store_};
  ResultQueues results_{commits_, options_.max_deliveries, options_.scheduler.seed};
  Retention retention_{options_.retention, store_, commits_, space_};
  JobLoader loader_{store_};
  ReadMarks read_marks_{commits_};
  JobRecorder recorder_{{store_, commits_, notifier_, pacing_, retention_, space_}};
  Driver driver_;

  // The coordinator's thread lets go of it only to sleep.
  std::mutex turn_;
  std::atomic<bool> is_asleep_ = false;
  concurrent::Deadline wakes_at_;

  std::set<uint64_t> sessions_;
  size_t admitted_this_turn_ = 0;
  // Stored jobs of a producer in a loop. The scheduler gets them together: at that time, or before
  // any request is served.
  std::vector<scheduler::Admitted> gathered_;
  std::optional<concurrent::Deadline> gather_until_;
  concurrent::Deadline last_event_;
  std::atomic<bool> deferring_ = false;
  // In this turn. A queued job then ends in the next, for which a request for its status waits.
  bool has_cancelled_ = false;
  // While writes cannot be stored, engines' reports are not read, so engines come to a halt.
  bool stalled_ = false;
  concurrent::Deadline give_up_ = concurrent::kNever;  // On a stop that is stalled.
};

}  // namespace treadle::coordinator
