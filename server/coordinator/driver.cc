#include "server/coordinator/driver.h"

#include <spdlog/spdlog.h>

#include <map>

#include "absl/functional/overload.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/coordinator/translate.h"
#include "server/store/sqlite.h"
#include "server/wire/blob_refs.h"
#include "server/wire/frames.h"

namespace treadle::coordinator {
namespace {

using concurrent::Clock;
using store::Durability;
using store::Writer;

constexpr size_t kLogBytesWhenFull = 256;
// A job's row is rewritten as it is delivered, so only so much of a value goes there.
constexpr size_t kShortValueBytes = 512;
// It is a flood if a commit has this many outcomes, and this many jobs are still to come.
constexpr size_t kFloodOutcomes = 16;
constexpr size_t kFloodBacklog = 512;
constexpr auto kFloodInterval = std::chrono::milliseconds(3);
// The start of a very short job then needs no commit of its own.
constexpr auto kStartDelay = std::chrono::microseconds(200);

v1::Failure FailureFromDamage(const absl::Status& error) {
  v1::Failure failure;
  failure.set_message(absl::StrCat("the daemon cannot load the job: ", error.message()));
  return failure;
}

scheduler::Ended Unloadable(const scheduler::Attempt& attempt, const absl::Status& error) {
  using How = scheduler::Ended::How;
  spdlog::error("cannot load job {}: {}", attempt.job, error.message());
  return {.attempt = attempt,
          .how = absl::IsUnavailable(error) ? How::kPostponed : How::kFailed,
          .failure = FailureFromDamage(error).SerializeAsString()};
}

Durability DurabilityOf(bool durable) {
  return durable ? Durability::kSynced : Durability::kWritten;
}

void Count(const internal::Tally& tally, activity::JobStats& stats) {
  for (const internal::Tally::Group& group : tally.finished()) {
    if (group.count() == 0 || !v1::JobState_IsValid(group.state())) continue;
    stats.Submitted(group.count());
    stats.Finished(activity::Now(), group.state(),
                   group.seconds() / static_cast<double>(group.count()), group.count());
  }
}

// Gathers orders into frames, and sends them on destruction.
class Mailer {
 public:
  explicit Mailer(supervisor::Supervisor& supervisor) : supervisor_(supervisor) {}
  Mailer(const Mailer&) = delete;
  Mailer& operator=(const Mailer&) = delete;
  ~Mailer() {
    for (auto& [engine, frame] : frames_) supervisor_.Send(engine, std::move(frame.orders));
  }

  internal::Order& Add(scheduler::EngineId engine, JobId job, size_t bytes = 0) {
    Frame& frame = FrameFor(engine);
    frame.bytes += bytes;
    internal::Order& order = *frame.orders.add_orders();
    order.set_job(job);
    return order;
  }

  void AddRun(const scheduler::Dispatch& dispatch, Runs::Loaded loaded) {
    const size_t call_bytes = loaded.call ? loaded.call->arguments().size() : 0;
    // Only a job's first dispatch shares its run, so their fences and attempts are the same.
    if (loaded.call && FrameFor(dispatch.engine).latest_run == loaded.run) {
      return Add(dispatch.engine, dispatch.job, call_bytes).mutable_run_next()->Swap(&*loaded.call);
    }
    internal::Run& run =
        *Add(dispatch.engine, dispatch.job, loaded.run->ByteSizeLong() + call_bytes).mutable_run();
    if (loaded.call) {
      run = *loaded.run;
      run.set_public_id(loaded.call->public_id());
      run.set_arguments(loaded.call->arguments());
    } else {
      run.Swap(loaded.run.get());
    }
    run.set_fence(dispatch.fence);
    run.set_attempt(dispatch.attempt);
    run.mutable_suspects()->Assign(dispatch.suspects.begin(), dispatch.suspects.end());
    frames_[dispatch.engine].latest_run = std::move(loaded.run);
  }

 private:
  struct Frame {
    internal::Orders orders;
    size_t bytes = 0;
    std::shared_ptr<const internal::Run> latest_run;
  };

  Frame& FrameFor(scheduler::EngineId engine) {
    Frame& frame = frames_[engine];
    if (frame.bytes > wire::kFrameTarget) supervisor_.Send(engine, std::exchange(frame, {}).orders);
    return frame;
  }

  supervisor::Supervisor& supervisor_;
  std::map<scheduler::EngineId, Frame> frames_;
};

}  // namespace

Driver::Driver(const scheduler::Scheduler::Options& options, const Parts& parts)
    : scheduler_(options),
      parts_(parts),
      credits_({.store = parts.store,
                .space = parts.space,
                .retention = parts.retention,
                .supervisor = parts.supervisor,
                .scheduler = scheduler_,
                .handle = [this](scheduler::Event event) { Handle(std::move(event)); }}) {}

scheduler::Time Driver::Now() const {
  return stalled_since_.value_or(Clock::now()) - time_stalled_;
}

void Driver::SetStalled(bool stalled) {
  if (stalled && !stalled_since_) stalled_since_ = Clock::now();
  if (!stalled && stalled_since_)
    time_stalled_ += Clock::now() - *std::exchange(stalled_since_, {});
}

void Driver::Handle(scheduler::Event event) {
  unsettled_ = true;
  scheduler_.Handle(Now(), std::move(event));
}

void Driver::Handle(supervisor::EngineEvent event) {
  std::visit(absl::Overload{[&](internal::Reports& frame) {
                              for (auto& report : *frame.mutable_reports())
                                OnReport(event.engine, report);
                            },
                            [&](supervisor::Bloated) {
                              spdlog::info("engine {} has grown large, and gets no more jobs",
                                           event.engine);
                              Handle(scheduler::EngineWorn{event.engine});
                            },
                            [&](const scheduler::Overdue& overdue) { Handle(overdue); },
                            [&](const supervisor::Exit& exit) { OnExit(event.engine, exit); }},
             event.what);
}

void Driver::OnReport(scheduler::EngineId engine, internal::Report& report) {
  credits_.OnReport(engine, report);
  if (report.has_ready()) {
    credits_.Open(engine);
    environments_.OnReady(engine, report.ready().environment());
    return Handle(scheduler::EngineReady{engine});
  }
  if (const internal::Usage& it = report.usage(); report.has_usage()) {
    return Handle(scheduler::Usage{
        .engine = engine, .grant = it.grant(), .busy = it.busy(), .ready = it.ready()});
  }
  if (report.has_tally()) return Count(report.tally(), parts_.stats);
  if (report.has_worn()) {
    spdlog::info("engine {} gets no more jobs: {}", engine,
                 absl::Utf8SafeCHexEscape(report.worn()));
    return Handle(scheduler::EngineWorn{engine});
  }
  if (report.has_warning()) {
    spdlog::warn("a job in engine {}: {}", engine, absl::Utf8SafeCHexEscape(report.warning()));
  }
  if (report.ended().threads_left() || report.has_stray_threads()) {
    spdlog::info("engine {} gets no more jobs: a stopped job left threads in it", engine);
    Handle(scheduler::EngineWorn{engine});
  }
  const scheduler::Attempt attempt{.job = report.job(), .fence = report.fence()};
  if (!scheduler_.IsCurrent(attempt)) {
    parts_.retention.Release(wire::BlobIds(report));
    return;
  }
  const JobId job = attempt.job;
  const Durability result = DurabilityOf(scheduler_.PolicyOf(job).durable);
  switch (report.kind_case()) {
    case internal::Report::kStarted:
      return Handle(scheduler::Started{attempt});
    case internal::Report::kProgress:
      return Record(job, Durability::kWritten, [job, progress = report.progress()](Writer& writer) {
        writer.SetProgress(job, progress.done(), progress.total());
      });
    case internal::Report::kBatch:
      return OnBatch(attempt, report);
    case internal::Report::kCheckpoint:
      Handle(scheduler::Advanced{attempt});
      return Record(job, result, [job, checkpoint = report.checkpoint()](Writer& writer) {
        writer.AddCheckpoint(job, checkpoint);
      });
    case internal::Report::kCheckpointsOutdated:
      return Record(job, result, [this, job](Writer& writer) {
        parts_.retention.Release(writer.DropCheckpoints(job));
      });
    case internal::Report::kItemFailed:
      return Record(job, result, [job, failure = report.item_failed()](Writer& writer) {
        writer.AddItemFailure(job, failure);
      });
    case internal::Report::kWaitedSeconds:
      return Handle(scheduler::Waited{attempt, concurrent::Seconds(report.waited_seconds())});
    case internal::Report::kAwaiting:
      return Handle(scheduler::Awaiting{attempt});
    case internal::Report::kFailing:
      return Handle(scheduler::Failing{attempt, report.failing().SerializeAsString()});
    case internal::Report::kEnded:
      return Handle(ToEnded(attempt, report.ended()));
    case internal::Report::kLog:
      uncommitted_log_bytes_ += std::ssize(report.log());
      return Record(job, Durability::kWritten, [this, job, text = report.log()](Writer& writer) {
        // While the store is full, a log keeps only its latest lines. Rows are written twice.
        const bool is_full = parts_.space.Now().room < 2 * uncommitted_log_bytes_;
        const size_t kept =
            is_full ? std::min<size_t>(text.size(), kLogBytesWhenFull) : text.size();
        writer.AppendLog(job, text, kept, is_full ? kLogBytesWhenFull : kLogBytes);
      });
    case internal::Report::kWarning:
      return Record(job, Durability::kWritten, [job, text = report.warning()](Writer& writer) {
        writer.SetWarning(job, text);
      });
    case internal::Report::kReady:
    case internal::Report::kNeedsCredit:
    case internal::Report::kUsage:
    case internal::Report::kTally:
    case internal::Report::kWorn:
    case internal::Report::kStrayThreads:
    case internal::Report::KIND_NOT_SET:
      return;
  }
}

void Driver::OnBatch(const scheduler::Attempt& attempt, internal::Report& report) {
  const JobId job = attempt.job;
  if (report.kept()) Handle(scheduler::Advanced{attempt});
  const bool is_call = !scheduler_.PolicyOf(job).wide;
  if (is_call && report.batch().ByteSizeLong() <= kShortValueBytes &&
      wire::BlobIds(report).empty()) {
    short_values_[job] = report.batch().SerializeAsString();
    return;
  }
  // A reader starts with the first batch, and that one's sync keeps its generation from being
  // used again after a power cut. The job's success syncs the rest.
  // So does a call's, whose value counts only then.
  const bool can_wait =
      is_call || (report.sync() == internal::SYNC_BEFORE_SUCCESS && report.batch().position() != 0);
  Record(
      job, can_wait ? Durability::kWritten : DurabilityOf(scheduler_.PolicyOf(job).durable),
      [job, batch = std::move(*report.mutable_batch())](Writer& writer) {
        writer.AddBatch(job, batch);
      },
      is_call ? WithTheOutcome() : concurrent::Deadline::min());
}

void Driver::OnExit(scheduler::EngineId engine, const supervisor::Exit& exit) {
  parts_.supervisor.Forget(engine);
  credits_.Close(engine);
  parts_.stats.EngineExited(/*crashed=*/!exit.cause.empty());
  if (exit.cause.empty()) {
    spdlog::debug("engine {} was retired", engine);
  } else if (exit.launched || !std::exchange(cannot_launch_, true)) {
    spdlog::warn("engine {} {}", engine, exit.cause);
  }
  const bool at_fault = !exit.cause.empty() && exit.fault == scheduler::EngineDied::Fault::kOwn;
  const std::string_view words = absl::StripAsciiWhitespace(exit.stack);
  environments_.OnExit(engine, !at_fault       ? ""
                               : words.empty() ? "it " + exit.cause
                                               : std::string(words));
  Handle(ToEngineDied(engine, exit));
}

void Driver::Record(JobId job, Durability durability, Ledger::Write write,
                    concurrent::Deadline due) {
  auto guarded = [this, job, write = std::move(write)](Writer& writer) {
    const absl::Status status = store::Reader::Tolerating([&] {
      write(writer);
      return absl::OkStatus();
    });
    if (!status.ok()) damaged_.try_emplace(job, status);
  };
  parts_.ledger.Record(durability, std::move(guarded), due);
  if (news_.empty() || news_.back() != job) news_.push_back(job);
}

bool Driver::IsAwaited() const {
  return !effects_.empty() || (Clock::now() >= flood_until_ && parts_.hub.IsWatched(finished_));
}

concurrent::Deadline Driver::OutcomeDue() const {
  return Clock::now() < flood_until_ ? flood_until_ : outcomes_due_;
}

// When a write is due that may as well wait for a short job's outcome.
concurrent::Deadline Driver::WithTheOutcome() const {
  return std::max(Clock::now() + kStartDelay, OutcomeDue());
}

void Driver::RecordFinish(scheduler::Finish finish) {
  const JobId job = finish.job;
  if (!finish.policy.lane) {
    parts_.stats.Finished(activity::Now(), StateOf(finish.verdict),
                          activity::ToSeconds(finish.age.count()));
  }
  parts_.runs.Forget(job);
  credits_.OnFinish(job);
  finished_.push_back(job);
  const bool durable = finish.policy.durable;
  if (durable) parts_.results.Offer(finish.policy.queue);
  auto value = short_values_.extract(job);
  Record(
      job, DurabilityOf(durable),
      [this, it = std::move(finish), value = value ? std::move(value.mapped()) : ""](
          Writer& writer) { WriteFinish(writer, it, value); },
      durable ? OutcomeDue() : concurrent::Deadline::min());
}

void Driver::WriteFinish(Writer& writer, const scheduler::Finish& finish, std::string_view value) {
  v1::JobState state = StateOf(finish.verdict);
  std::optional<v1::Failure> failure = FailureOf(finish.verdict);
  if (const auto damage = damaged_.find(finish.job); damage != damaged_.end() && !failure) {
    state = v1::JOB_STATE_FAILED;
    failure = FailureFromDamage(damage->second);
  }
  if (finish.policy.wide) SyncRemainingBlobs(writer, finish);
  writer.Finish(finish.job, finish.record, state, failure, scheduler::QueueEntry::For(finish),
                failure ? "" : value);
  if (!finish.policy.wide) return KeepForWatchers(writer, finish.job);
  if (!failure && finish.policy.source != 0)
    scheduler::Deliveries::MarkRead(writer, finish.policy.source);
  // What it has written is what keeps every other job waiting.
  const bool too_large = failure && failure->kind() == v1::FAILURE_KIND_NO_ROOM;
  if (too_large) {
    parts_.retention.Release(writer.DropBatches(finish.job));
    parts_.retention.Release(writer.DropItemFailures(finish.job));
  }
  if (too_large || !scheduler::KeepsCheckpoints(writer.StandingOf(finish.job))) {
    parts_.retention.Release(writer.DropCheckpoints(finish.job));
  }
}

// The rows are at hand here, where a watcher would have to read the log for them.
void Driver::KeepForWatchers(store::Reader& reader, JobId call) {
  outcomes_.erase(call);  // Of a transaction that has failed.
  if (!parts_.hub.IsWatched(call)) return;
  if (auto brief = reader.BriefOf(call); brief && brief->value) outcomes_[call] = *std::move(brief);
}

// A success has waited for its blobs, unless the job is not durable and yet another's source. Any
// other outcome may come from the daemon, while a MapReduce's batches are still being synced.
void Driver::SyncRemainingBlobs(store::Reader& reader, const scheduler::Finish& finish) {
  const bool needed = finish.policy.durable ? StateOf(finish.verdict) != v1::JOB_STATE_SUCCEEDED
                                            : reader.IsSource(finish.job);
  if (needed) store::Require(parts_.store.blobs().Sync(reader.UnsyncedBlobs(finish.job)));
}

void Driver::Settle() {
  unsettled_ = false;
  const activity::Nanos now = activity::Now();
  for (scheduler::Action& action : scheduler_.Settle(Now())) {
    if (const auto* persist = std::get_if<scheduler::Persist>(&action)) {
      Record(
          persist->job, Durability::kWritten,
          [it = *persist](Writer& writer) { writer.Update(it.job, it.record); }, WithTheOutcome());
    } else if (auto* finish = std::get_if<scheduler::Finish>(&action)) {
      RecordFinish(std::move(*finish));
    } else if (const auto* setback = std::get_if<scheduler::Setback>(&action)) {
      Record(setback->job, Durability::kWritten, [it = *setback](Writer& writer) {
        writer.AddAttempt(it.job, it.attempt, FailureOf(it.verdict).value_or(v1::Failure()));
      });
    } else if (const auto* condemn = std::get_if<scheduler::Condemn>(&action)) {
      Record(condemn->job, Durability::kWritten, [it = *condemn](Writer& writer) {
        writer.Condemn(it.job, FailureOf(it.verdict).value_or(v1::Failure()));
      });
    } else {
      if (const auto* run = std::get_if<scheduler::Dispatch>(&action); run && run->fence > 1) {
        short_values_.erase(run->job);
        Record(run->job, Durability::kWritten,
               [job = run->job](Writer& writer) { writer.BeginAttempt(job); });
      }
      effects_.push_back(std::move(action));
    }
  }
  const auto running = static_cast<uint32_t>(scheduler_.running_jobs());
  const auto unfinished = static_cast<uint32_t>(scheduler_.unfinished_jobs());
  parts_.stats.SetDepth(now, {.queued = unfinished - running, .running = running});
}

void Driver::CarryOutEarly() {
  const auto later = std::ranges::find_if(effects_, [this](const scheduler::Action& action) {
    const auto* dispatch = std::get_if<scheduler::Dispatch>(&action);
    return dispatch != nullptr ? !parts_.runs.Has(dispatch->job)
                               : !std::holds_alternative<scheduler::Grant>(action);
  });
  const std::vector early(std::move_iterator(effects_.begin()), std::move_iterator(later));
  effects_.erase(effects_.begin(), later);
  Perform(early);
}

void Driver::CarryOut() {
  uncommitted_log_bytes_ = 0;
  if (finished_.size() >= kFloodOutcomes && scheduler_.unfinished_jobs() >= kFloodBacklog) {
    flood_until_ = Clock::now() + kFloodInterval;
  }
  parts_.hub.Publish(std::exchange(news_, {}), std::exchange(outcomes_, {}));
  for (const JobId job : std::exchange(finished_, {})) damaged_.erase(job);
  Perform(std::exchange(effects_, {}));
  credits_.Settle();
}

void Driver::Perform(const std::vector<scheduler::Action>& actions) {
  std::vector<JobId> jobs;
  for (const scheduler::Action& action : actions) {
    if (const auto* dispatch = std::get_if<scheduler::Dispatch>(&action))
      jobs.push_back(dispatch->job);
  }
  std::vector<absl::StatusOr<Runs::Loaded>> runs = parts_.runs.Take(jobs);
  Mailer mailer(parts_.supervisor);
  size_t next_run = 0;
  const absl::Overload perform{
      [&](const scheduler::StartEngine& it) {
        parts_.stats.EngineStarted();
        environments_.OnStart(it.engine, it.runtime);
        if (const absl::Status status = parts_.supervisor.Start(it.engine, it.runtime);
            !status.ok()) {
          OnExit(it.engine, {.cause = absl::StrCat("could not be started: ", status.message()),
                             .launched = false});
        } else {
          cannot_launch_ = false;
        }
      },
      [&](const scheduler::KillEngine& it) { parts_.supervisor.Kill(it.engine); },
      [&](const scheduler::Dispatch& it) {
        absl::StatusOr<Runs::Loaded>& loaded = runs.at(next_run++);
        if (!loaded.ok())
          return Handle(Unloadable({.job = it.job, .fence = it.fence}, loaded.status()));
        mailer.AddRun(it, *std::move(loaded));
      },
      [&](const scheduler::Grant& it) {
        internal::Grant& grant = *mailer.Add(it.engine, 0).mutable_grant();
        grant.set_number(it.number);
        grant.set_slots(it.slots);
        grant.set_shared(it.shared);
      },
      [&](const scheduler::Recall& it) { mailer.Add(it.engine, it.job).mutable_recall(); },
      [&](const scheduler::Interrupt& it) { mailer.Add(it.engine, it.job).mutable_interrupt(); },
      [](const auto& /*write*/) {}};
  for (const scheduler::Action& action : actions) std::visit(perform, action);
}

scheduler::Time Driver::NextDeadline() const {
  if (unsettled_) return scheduler::Time::min();
  const scheduler::Time next = scheduler_.NextDeadline();
  return std::min(next == scheduler::Time::max() ? next : next + time_stalled_,
                  credits_.NextDeadline());
}

}  // namespace treadle::coordinator
