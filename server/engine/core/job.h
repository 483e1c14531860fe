// One attempt of a job inside the engine: an ErrGroup of tasks under a Context, in stages. A stage
// starts when all the tasks before it are done; the first failure cancels the rest.
//
//   job.Then([&] { job.ForEach(files.size(), [&](size_t i) { Scan(files[i]); }); });
//   job.Then([&] { job.Spawn(MapSomeItems); });
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "server/concurrent/err_group.h"
#include "server/engine/core/claim_log.h"
#include "server/engine/core/engine.h"
#include "server/engine/core/job_log.h"
#include "server/engine/core/retry_policy.h"
#include "server/engine/core/scope.h"
#include "server/engine/core/stop.h"
#include "server/wire/blob_refs.h"
#include "treadle/internal/engine.pb.h"

namespace treadle::engine {

// Any thread may call any method; attached to Python, unless it says otherwise.
class Job : public std::enable_shared_from_this<Job> {
 public:
  // These need no interpreter.

  // Queues the job's first task. With `next`, the attempt is that of an earlier call of its series.
  static void Open(Engine& engine, uint64_t id, std::shared_ptr<const internal::Run> attempt,
                   std::optional<internal::RunNext> next, void (*first)(Job&, Worker&));
  // Ends the job if it has not started, and returns whether it did.
  bool Recall();
  void Interrupt();
  // Whether Recall() has come too late to end it; and what to call, with no lock held, when so.
  bool recalled() const { return recalled_.load(std::memory_order_relaxed); }
  void OnRecall(std::function<void()> notify);
  // Keeps the job from ending until the function is called, once, with a task to spawn.
  std::function<void(TaskBody)> Hold();

  uint64_t id() const { return id_; }
  // The calls of a series share one, so their ids and arguments come from the next two.
  const internal::Run& attempt() const { return attempt_; }
  const v1::JobSpec& spec() const { return attempt_.spec(); }
  const std::string& public_id() const { return next_ ? next_->public_id() : attempt_.public_id(); }
  // Null unless it is a call of a series.
  const std::string* series_arguments() const;
  const v1::JobOptions& options() const { return spec().options(); }
  bool is_lane() const { return spec().has_lane(); }
  // The index by which users know an item. It differs if the job is a share of a larger one.
  uint64_t PublicIndex(uint64_t item) const { return spec().share().first_item() + item; }
  // Of its result and its failed items.
  v1::Codec codec() const { return wire::FunctionOf(spec()).codec(); }
  std::string_view bundle() const { return bundle_; }
  Engine& engine() const { return engine_; }
  const concurrent::Context& context() const { return group_.context(); }
  // That in which each of its turns begins.
  v1::Phase phase() const { return phase_; }
  JobLog& log() { return log_; }
  RetryPolicy& retry_policy() { return retry_policy_; }
  const StopSequence& stop() const { return stop_; }

  // Null unless other processes run the job too; see shared_stage.h.
  ClaimLog* claims() const { return claims_; }

  // For the job's own tasks.

  // The first calls it.
  void JoinOtherMembers();
  void SetPhase(v1::Phase phase) { phase_ = phase; }
  void Spawn(TaskBody body);
  // Spawns as many tasks as can usefully share `count` independent pieces of work.
  void ForEach(size_t count, std::function<void(size_t)> work);
  // The same for long pieces. A task may yield after each call, until one returns true.
  void ForEachUntilDone(size_t count, std::function<bool(size_t)> advance);
  // Tasks that start later get their scopes from `make`.
  using MakeScope = std::unique_ptr<Scope> (*)(const std::shared_ptr<Job>&);
  void SetScopeFactory(MakeScope make) { make_scope_ = make; }
  // Adds a stage behind those already added, or before them.
  void Then(std::function<void()> stage);
  void Next(std::function<void()> stage);

  // Has the watchdog call `callback` at each tick. It must not throw. Call this at most once.
  void OnTick(std::function<void()> callback);

  // Only the first failure counts, and none once the job has been interrupted.
  void Fail(v1::Failure failure, bool retryable = false);
  void Send(internal::Report report) const;
  // It has written this much, on credit. Its next report says so.
  void NoteWritten(uint64_t bytes) const { unreported_bytes_ += bytes; }
  // Some of its work waits without a worker, so the daemon may send other jobs in its place.
  void NoteAwaiting();
  void SetTotal(uint64_t total);
  void Advance(uint64_t items) { done() += items; }
  // Whether no other task of it is on a worker.
  bool IsAlone();
  bool HasEnded();
  // How many are unfinished.
  size_t tasks() const { return group_.unfinished(); }

  // For the files that it needs only while it runs. Whoever writes one makes the folder, which is
  // removed before the daemon hears that the job has ended. But members share one, and leave all
  // that is in it for the daemon to remove.
  std::filesystem::path UseScratchFolder() const;
  JobResources& resources() { return resources_; }
  // Some of its code cannot be stopped, and is not among those resources.
  void NoteStrayThreads() { has_stray_threads_ = true; }
  // The second raises if the bundle's files have been changed since the first.
  void NoteBundleState();
  void RequireUnchangedBundle() const;
  // Only the first warning counts, but for that of the GIL.
  void Warn(const std::string& text);
  void ReportGil(const std::string& explanation);

  // For workers. A turn that BeginTurn() refuses must not run; either way EndTurn() follows.
  bool BeginTurn();
  std::unique_ptr<Scope> NewScope();
  void EndTurn(bool began, bool task_done);
  // Those that gave up their slots and could go on. Their wait does not count towards the timeout.
  void CountTurnsAwaitingSlot(int change) { turns_awaiting_slot_ += change; }

  // For the watchdog, once in each `interval`. Sends progress and logs, and takes a cancelled job
  // through its stop sequence; or ends it, if it has no task on a worker.
  void Tick(concurrent::Deadline now, concurrent::Clock::duration interval);

 private:
  enum class State : uint8_t { kWaiting, kStarted, kEnded };

  Job(Engine& engine, uint64_t id, std::shared_ptr<const internal::Run> attempt,
      std::optional<internal::RunNext> next);
  std::atomic<uint64_t>& done() { return claims() != nullptr ? claims()->counters().done : done_; }
  bool IsDoneElsewhere() const;
  bool EndUnstarted();
  void End();
  void Forget(internal::Ended ended);
  void SendProgress();
  void SendWarning(const std::string& text);

  Engine& engine_;
  const uint64_t id_;
  const std::shared_ptr<const internal::Run> shared_attempt_;
  const internal::Run& attempt_ = *shared_attempt_;
  const std::optional<internal::RunNext> next_;
  const std::string_view bundle_ = wire::BundleOf(spec());
  concurrent::ErrGroup group_{concurrent::Context()};
  StopSequence stop_{group_.context()};
  RetryPolicy retry_policy_{*this, attempt_.failed_items()};
  JobLog log_;
  std::unique_ptr<ClaimLog> owned_claims_;
  std::atomic<ClaimLog*> claims_ = nullptr;
  std::atomic<MakeScope> make_scope_ = nullptr;
  std::atomic<v1::Phase> phase_ = v1::PHASE_LOAD;

  concurrent::Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_) = State::kWaiting;
  int turns_running_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<std::function<void()>> stages_
      ABSL_GUARDED_BY(mutex_);  // Unlike a deque, an empty one allocates nothing.
  std::function<void()> on_tick_ ABSL_GUARDED_BY(mutex_);
  std::optional<internal::Ended> failed_ ABSL_GUARDED_BY(mutex_);
  std::function<void()> on_recall_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> recalled_ = false;
  std::atomic<bool> has_warned_ = false;
  std::atomic<bool> awaiting_ = false;
  std::atomic<int> turns_awaiting_slot_ = 0;
  mutable std::atomic<uint64_t> unreported_bytes_ = 0;
  mutable std::atomic<bool> uses_scratch_folder_ = false;

  JobResources resources_;
  std::atomic<bool> has_stray_threads_ = false;
  std::atomic<uint64_t> earlier_bundle_changes_ = 0;

  PythonMutex progress_mutex_;
  std::atomic<uint64_t> done_ = 0;
  std::optional<uint64_t> total_ ABSL_GUARDED_BY(progress_mutex_);
  std::optional<uint64_t> done_reported_ ABSL_GUARDED_BY(progress_mutex_);
};

}  // namespace treadle::engine
