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

// The job that could not be loaded fails. Those behind it go back to the queue.
scheduler::Ended Unloadable(const scheduler::Attempt& attempt, const absl::Status& error,
                            bool at_fault) {
  internal::Ended ended;
  ended.set_ending(at_fault ? internal::ENDING_FAILED : internal::ENDING_STOPPED);
  ended.mutable_failure()->set_message(
      absl::StrCat("the daemon cannot load the job: ", error.message()));
  return ToEnded(attempt, ended);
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
    Frame& frame = frames_[engine];
    if (frame.bytes > wire::kFrameTarget) supervisor_.Send(engine, std::exchange(frame, {}).orders);
    frame.bytes += bytes;
    internal::Order& order = *frame.orders.add_orders();
    order.set_job(job);
    return order;
  }

 private:
  struct Frame {
    internal::Orders orders;
    size_t bytes = 0;
  };

  supervisor::Supervisor& supervisor_;
  std::map<scheduler::EngineId, Frame> frames_;
};

}  // namespace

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
  if (report.has_ready()) {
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
  if (report.has_gil_enabled()) {
    spdlog::warn("engine {} gets no more jobs: {}", engine,
                 absl::Utf8SafeCHexEscape(report.gil_enabled()));
    Handle(scheduler::EngineWorn{engine});
  }
  if (report.ended().threads_left() || report.has_stray_threads()) {
    spdlog::info("engine {} gets no more jobs: a stopped job left threads in it", engine);
    Handle(scheduler::EngineWorn{engine});
  }
  const scheduler::Attempt attempt{.job = report.job(), .fence = report.fence()};
  if (!scheduler_.IsCurrent(attempt)) {
    if (report.has_checkpoint()) parts_.retention.Release(wire::BlobIds(report));
    return;
  }
  const JobId job = attempt.job;
  const Durability result = DurabilityOf(scheduler_.IsDurable(job));
  switch (report.kind_case()) {
    case internal::Report::kStarted:
      return Handle(scheduler::Started{attempt});
    case internal::Report::kProgress:
      return Record(job, Durability::kWritten, [job, progress = report.progress()](Writer& writer) {
        writer.SetProgress(job, progress.done(), progress.total());
      });
    case internal::Report::kBatch: {
      if (report.kept()) Handle(scheduler::Advanced{attempt});
      // A reader starts with the first batch, and that one's sync keeps its generation from being
      // used again after a power cut. The job's success syncs the rest.
      const bool can_wait =
          report.sync() == internal::SYNC_BEFORE_SUCCESS && report.batch().position() != 0;
      const Durability needed = can_wait ? Durability::kWritten : result;
      return Record(job, needed, [job, batch = std::move(*report.mutable_batch())](Writer& writer) {
        writer.AddBatch(job, batch);
      });
    }
    case internal::Report::kCheckpoint:
      Handle(scheduler::Advanced{attempt});
      return Record(job, result, [job, checkpoint = report.checkpoint()](Writer& writer) {
        writer.AddCheckpoint(job, checkpoint);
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
      return Record(job, Durability::kWritten, [job, text = report.log()](Writer& writer) {
        writer.AppendLog(job, text, kLogBytes);
      });
    case internal::Report::kGilEnabled:
      return Record(job, Durability::kWritten, [job, text = report.gil_enabled()](Writer& writer) {
        writer.SetWarning(job, text);
      });
    case internal::Report::kReady:
    case internal::Report::kUsage:
    case internal::Report::kTally:
    case internal::Report::kWorn:
    case internal::Report::kStrayThreads:
    case internal::Report::KIND_NOT_SET:
      return;
  }
}

void Driver::OnExit(scheduler::EngineId engine, const supervisor::Exit& exit) {
  parts_.supervisor.Forget(engine);
  parts_.stats.EngineExited(/*crashed=*/!exit.cause.empty());
  if (exit.cause.empty()) {
    spdlog::debug("engine {} was retired", engine);
  } else {
    spdlog::warn("engine {} {}", engine, exit.cause);
  }
  const bool at_fault = !exit.cause.empty() && exit.fault == scheduler::EngineDied::Fault::kOwn;
  const std::string_view words = absl::StripAsciiWhitespace(exit.stack);
  environments_.OnExit(engine, !at_fault       ? ""
                               : words.empty() ? "it " + exit.cause
                                               : std::string(words));
  Handle(ToEngineDied(engine, exit));
}

void Driver::Record(JobId job, Durability durability, Ledger::Write write) {
  parts_.ledger.Record(durability, std::move(write));
  if (news_.empty() || news_.back() != job) news_.push_back(job);
}

// A success has waited for its blobs, unless the job is not durable and yet another's source. Any
// other outcome may come from the daemon, while a MapReduce's batches are still being synced.
void Driver::SyncRemainingBlobs(store::Reader& reader, const scheduler::Finish& finish) {
  const bool needed = finish.durable ? StateOf(finish.verdict) != v1::JOB_STATE_SUCCEEDED
                                     : reader.IsSource(finish.job);
  if (needed) store::Require(parts_.store.blobs().Sync(reader.UnsyncedBlobs(finish.job)));
}

void Driver::Settle() {
  unsettled_ = false;
  const activity::Nanos now = activity::Now();
  for (scheduler::Action& action : scheduler_.Settle(Now())) {
    if (const auto* persist = std::get_if<scheduler::Persist>(&action)) {
      Record(persist->job, Durability::kWritten,
             [it = *persist](Writer& writer) { writer.Update(it.job, it.record); });
    } else if (auto* finish = std::get_if<scheduler::Finish>(&action)) {
      const JobId job = finish->job;
      if (!finish->lane) {
        parts_.stats.Finished(now, StateOf(finish->verdict),
                              activity::ToSeconds(finish->age.count()));
      }
      Record(job, DurabilityOf(finish->durable), [this, it = std::move(*finish)](Writer& writer) {
        if (it.wide) {
          parts_.retention.Release(writer.DropCheckpoints(it.job));
          SyncRemainingBlobs(writer, it);
        }
        parts_.results.Offer(
            writer.Finish(it.job, it.record, StateOf(it.verdict), FailureOf(it.verdict)));
      });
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

absl::Status Driver::LoadRuns(std::vector<internal::Run>& runs) {
  const auto is_dispatch = [](const scheduler::Action& action) {
    return std::holds_alternative<scheduler::Dispatch>(action);
  };
  if (std::ranges::none_of(effects_, is_dispatch)) return absl::OkStatus();
  return parts_.store.Read([&](store::Reader& reader) {
    for (const scheduler::Action& action : effects_) {
      if (!is_dispatch(action)) continue;
      runs.push_back(reader.LoadRun(std::get<scheduler::Dispatch>(action).job));
    }
  });
}

void Driver::CarryOut() {
  std::vector<internal::Run> runs;
  const absl::Status loaded = LoadRuns(runs);
  if (!loaded.ok()) spdlog::error("cannot load a job: {}", loaded.message());

  Mailer mailer(parts_.supervisor);
  size_t next_run = 0;
  const absl::Overload perform{
      [&](const scheduler::StartEngine& it) {
        parts_.stats.EngineStarted();
        environments_.OnStart(it.engine, it.runtime);
        if (const absl::Status status = parts_.supervisor.Start(it.engine, it.runtime);
            !status.ok()) {
          OnExit(it.engine, {.cause = absl::StrCat("could not be started: ", status.message())});
        }
      },
      [&](const scheduler::KillEngine& it) { parts_.supervisor.Kill(it.engine); },
      [&](const scheduler::Dispatch& it) {
        const size_t index = next_run++;
        if (index >= runs.size()) {
          return Handle(
              Unloadable({.job = it.job, .fence = it.fence}, loaded, index == runs.size()));
        }
        internal::Run& run = runs[index];
        run.set_fence(it.fence);
        run.set_attempt(it.attempt);
        run.mutable_suspects()->Assign(it.suspects.begin(), it.suspects.end());
        mailer.Add(it.engine, it.job, run.ByteSizeLong()).mutable_run()->Swap(&run);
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
  for (const scheduler::Action& action : std::exchange(effects_, {})) std::visit(perform, action);
  parts_.hub.Publish(std::exchange(news_, {}));
}

scheduler::Time Driver::NextDeadline() const {
  if (unsettled_) return scheduler::Time::min();
  const scheduler::Time next = scheduler_.NextDeadline();
  return next == scheduler::Time::max() ? next : next + time_stalled_;
}

}  // namespace treadle::coordinator
