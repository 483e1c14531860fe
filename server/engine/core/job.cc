#include "server/engine/core/job.h"

#include <algorithm>

#include "server/engine/core/bundle_changes.h"
#include "server/engine/core/failures.h"
#include "server/engine/core/worker.h"

namespace treadle::engine {

Job::Job(Engine& engine, uint64_t id, std::shared_ptr<const internal::Run> attempt,
         std::optional<internal::RunNext> next)
    : engine_(engine),
      id_(id),
      shared_attempt_(std::move(attempt)),
      next_(std::move(next)),
      log_(engine.link, id, attempt_.fence()) {}

void Job::Open(Engine& engine, uint64_t id, std::shared_ptr<const internal::Run> attempt,
               std::optional<internal::RunNext> next, void (*first)(Job&, Worker&)) {
  const std::shared_ptr<Job> job(new Job(engine, id, std::move(attempt), std::move(next)));
  job->group_.Enter();
  engine.jobs.Add(id, job);
  const auto body = [first, &self = *job](Worker& worker) {
    first(self, worker);
    return Turn::Done();
  };
  engine.dispatcher.Send({.job = job, .body = body, .opens_job = true});
}

const std::string* Job::series_arguments() const {
  if (next_) return &next_->arguments();
  return attempt_.has_arguments() ? &attempt_.arguments() : nullptr;
}

bool Job::Recall() {
  if (EndUnstarted()) return true;
  MutexLock lock(mutex_);
  recalled_ = true;
  const std::function<void()> notify = on_recall_;
  lock.unlock();
  if (notify) notify();
  return false;
}

bool Job::EndUnstarted() {
  {
    const MutexLock lock(mutex_);
    if (state_ != State::kWaiting) return false;
    state_ = State::kEnded;
  }
  internal::Ended ended;
  ended.set_ending(internal::ENDING_STOPPED);
  Forget(std::move(ended));
  return true;
}

void Job::Interrupt() {
  if (!Recall()) context().Cancel();
}

void Job::OnRecall(std::function<void()> notify) {
  const MutexLock lock(mutex_);
  on_recall_ = std::move(notify);
}

std::function<void(TaskBody)> Job::Hold() {
  group_.Enter();
  // It gives its reference away, since only a worker may destroy the job.
  return [job = shared_from_this()](TaskBody body) mutable {
    Engine& engine = job->engine_;
    engine.dispatcher.Send({.job = std::move(job), .body = std::move(body)});
  };
}

void Job::Spawn(TaskBody body) {
  group_.Enter();
  engine_.dispatcher.Send({.job = shared_from_this(), .body = std::move(body)});
}

void Job::ForEach(size_t count, std::function<void(size_t)> work) {
  ForEachUntilDone(count, [work = std::move(work)](size_t piece) { return work(piece), true; });
}

void Job::ForEachUntilDone(size_t count, std::function<bool(size_t)> advance) {
  struct Shared {
    std::function<bool(size_t)> advance;
    std::atomic<size_t> next = 0;
  };
  const auto shared = std::make_shared<Shared>(std::move(advance));
  for (size_t tasks = std::min(count, engine_.config.workers()); tasks > 0; --tasks) {
    Spawn([this, shared, count, piece = std::optional<size_t>()](Worker& worker) mutable {
      while (!context().Done()) {
        if (!piece) piece = shared->next++;
        if (*piece >= count) break;
        if (shared->advance(*piece)) piece.reset();
        if (worker.ShouldYield()) return Turn::Yield();
      }
      return Turn::Done();
    });
  }
}

void Job::Then(std::function<void()> stage) {
  const MutexLock lock(mutex_);
  stages_.push_back(std::move(stage));
}

void Job::Next(std::function<void()> stage) {
  const MutexLock lock(mutex_);
  stages_.push_front(std::move(stage));
}

void Job::JoinOtherMembers() {
  if (!attempt_.has_member()) return;
  const internal::Member& member = attempt_.member();
  owned_claims_ =
      std::make_unique<ClaimLog>(UseScratchFolder() / "claims", member.id(),
                                 std::vector(member.lost().begin(), member.lost().end()));
  claims_ = owned_claims_.get();
}

bool Job::IsDoneElsewhere() const try {
  return claims() != nullptr && claims()->IsOver();
} catch (const std::exception&) {
  return false;  // Its next task meets the same error.
}

bool Job::HasEnded() {
  const MutexLock lock(mutex_);
  return state_ == State::kEnded;
}

bool Job::IsAlone() {
  const MutexLock lock(mutex_);
  return turns_running_ == 1;
}

void Job::OnTick(std::function<void()> callback) {
  const MutexLock lock(mutex_);
  on_tick_ = std::move(callback);
}

void Job::Fail(v1::Failure failure, bool retryable) {
  {
    const MutexLock lock(mutex_);
    if (failed_ || context().Done()) return;
    failed_.emplace();
    failed_->set_ending(retryable ? internal::ENDING_FAILED_RETRYABLY : internal::ENDING_FAILED);
    *failed_->mutable_failure() = failure;
  }
  group_.Enter();
  group_.Leave(absl::AbortedError("a task of the job failed"));
  if (spec().has_call()) return;
  // Its other tasks may be slow to stop, or never do.
  internal::Report report;
  *report.mutable_failing() = std::move(failure);
  Send(std::move(report));
}

void Job::Send(internal::Report report) const {
  report.set_spent(unreported_bytes_.exchange(0));
  report.set_job(id_);
  report.set_fence(attempt_.fence());
  // These come for each call, however short. A worker that runs out of tasks writes them itself.
  const bool can_wait =
      spec().has_call() && (report.has_started() || report.has_batch() || report.has_ended());
  can_wait ? engine_.link.SendSoon(std::move(report)) : engine_.link.Send(std::move(report));
}

void Job::NoteAwaiting() {
  if (awaiting_ || awaiting_.exchange(true)) return;
  internal::Report report;
  report.set_awaiting(true);
  Send(std::move(report));
}

std::filesystem::path Job::UseScratchFolder() const {
  const std::filesystem::path own = engine_.config.scratch_folder();
  uses_scratch_folder_ = !attempt_.has_member();
  return (uses_scratch_folder_ ? own : own.parent_path()) /
         wire::SharedScratchName(id_, attempt_.fence());
}

void Job::NoteBundleState() { earlier_bundle_changes_ = CountBundleChanges(); }

void Job::RequireUnchangedBundle() const { RefuseBundleChanges(earlier_bundle_changes_); }

void Job::SetTotal(uint64_t total) {
  const MutexLock lock(progress_mutex_);
  total_ = total;
}

void Job::SendProgress() {
  const MutexLock lock(progress_mutex_);
  if (!total_) return;
  // Items count twice if a member was lost before their values had left it.
  const uint64_t done = std::min(this->done().load(), *total_);
  if (std::exchange(done_reported_, done) == done) return;
  internal::Report report;
  report.mutable_progress()->set_done(done);
  report.mutable_progress()->set_total(*total_);
  Send(std::move(report));
}

void Job::Warn(const std::string& text) {
  if (!has_warned_.exchange(true)) SendWarning(text);
}

void Job::ReportGil(const std::string& explanation) {
  if (engine_.is_process()) return;
  engine_.NoteGil();
  engine_.RequestRetirement(explanation);
  SendWarning(explanation);
}

void Job::SendWarning(const std::string& text) {
  has_warned_ = true;
  internal::Report report;
  report.set_warning(text);
  Send(std::move(report));
}

std::unique_ptr<Scope> Job::NewScope() {
  const MakeScope make = make_scope_;
  return make != nullptr ? make(shared_from_this()) : std::make_unique<Scope>(shared_from_this());
}

bool Job::BeginTurn() {
  if (engine_.was_interrupted && EndUnstarted()) return false;
  {
    const MutexLock lock(mutex_);
    if (state_ == State::kEnded) return false;
    ++turns_running_;
    if (std::exchange(state_, State::kStarted) == State::kStarted) return true;
  }
  internal::Report report;
  report.mutable_started();
  Send(std::move(report));
  return true;
}

void Job::EndTurn(bool began, bool task_done) {
  const bool last = task_done && group_.Leave(absl::OkStatus());
  // Stages hold Python objects, so they are destroyed here, outside the lock.
  std::list<std::function<void()>> stages;
  bool ends = false;
  {
    const MutexLock lock(mutex_);
    if (began) --turns_running_;
    if (!last) return;
    if (stages_.empty() || context().Done()) {
      stages.swap(stages_);
      ends = std::exchange(state_, State::kEnded) != State::kEnded;
    } else {
      stages.push_back(std::move(stages_.front()));
      stages_.pop_front();
      group_.Enter();
      engine_.dispatcher.Send(
          {.job = shared_from_this(), .body = [stage = std::move(stages.front())](Worker&) {
             stage();
             return Turn::Done();
           }});
    }
  }
  if (ends) End();
}

void Job::Tick(concurrent::Deadline now, concurrent::Clock::duration interval) {
  const bool cancelled = context().Done();
  const bool is_over = cancelled || IsDoneElsewhere();
  bool waiting = false;
  std::function<void()> callback;
  bool ends = false;
  {
    const MutexLock lock(mutex_);
    if (state_ != State::kStarted) return;
    // Its tasks may be queued behind long ones of other jobs; they will find it ended.
    waiting = turns_running_ == turns_awaiting_slot_ && !resources_.HasRoutines();
    callback = on_tick_;
    ends = is_over && waiting && turns_running_ == 0;
    if (ends) state_ = State::kEnded;
  }
  if (ends) return End();
  if (waiting && options().timeout_seconds() > 0) {
    internal::Report report;
    report.set_waited_seconds(std::chrono::duration<double>(interval).count());
    Send(std::move(report));
  }
  if (callback) callback();
  SendProgress();
  log_.Flush();
  if (cancelled) stop_.Ask(now);
  if (stop_.IsInterruptDue(now)) resources_.Interrupt();
}

void Job::End() {
  try {
    // A call has done this before it gave its value.
    if (!context().Done() && !spec().has_call()) resources_.Finish();
    // So has each task of a lane. Otherwise, what a failed job has changed is only undone.
    if (context().Done() || is_lane()) {
      NoteBundleState();
    } else if (!spec().has_call()) {
      RequireUnchangedBundle();
    }
  } catch (const py::error_already_set& error) {
    internal::Ended failed;
    failed.set_ending(internal::ENDING_FAILED);
    *failed.mutable_failure() = Describe(*this, ValueOf(error));
    const MutexLock lock(mutex_);
    failed_ = std::move(failed);
  }
  const bool stopped = context().Done();
  const bool threads_left = resources_.Release([this](std::string_view it) { log_.Write(it); });
  if (!engine_.gil_enabled && IsGilEnabled()) {
    ReportGil("an extension module that needs the GIL was imported, which turned it on");
  }
  log_.Close();
  SendProgress();
  if (uses_scratch_folder_) {
    const py::gil_scoped_release detached;
    std::error_code ignored;
    std::filesystem::remove_all(UseScratchFolder(), ignored);
  }

  internal::Ended ended;
  ended.set_ending(stopped ? internal::ENDING_STOPPED : internal::ENDING_SUCCEEDED);
  if (const MutexLock lock(mutex_); failed_) ended = *failed_;
  // A routine that is left may hold a thread which other jobs' routines need.
  ended.set_threads_left((stopped && threads_left) || resources_.HasRoutines() ||
                         has_stray_threads_);
  if (ended.threads_left()) engine_.has_stray_threads = true;
  Forget(std::move(ended));
}

// In this order, since the daemon may answer with another attempt of the same job.
void Job::Forget(internal::Ended ended) {
  engine_.jobs.Remove(id_);
  internal::Report report;
  *report.mutable_ended() = std::move(ended);
  Send(std::move(report));
}

}  // namespace treadle::engine
