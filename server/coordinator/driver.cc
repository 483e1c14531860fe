#include "server/coordinator/driver.h"

#include <spdlog/spdlog.h>

#include "absl/functional/overload.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/coordinator/order_sender.h"
#include "server/coordinator/translate.h"
#include "server/wire/blob_refs.h"

namespace treadle::coordinator {
namespace {

using concurrent::Clock;

scheduler::Ended Unloadable(const scheduler::Attempt& attempt, const absl::Status& error) {
  using How = scheduler::Ended::How;
  spdlog::error("cannot load job {}: {}", attempt.job, error.message());
  return {.attempt = attempt,
          .how = absl::IsUnavailable(error) ? How::kPostponed : How::kFailed,
          .failure = FailureFromDamage(error).SerializeAsString()};
}

void Count(const internal::Tally& tally, activity::JobStats& stats) {
  for (const internal::Tally::Group& group : tally.finished()) {
    if (group.count() == 0 || !v1::JobState_IsValid(group.state())) continue;
    stats.Submitted(group.count());
    stats.Finished(activity::Now(), group.state(),
                   group.seconds() / static_cast<double>(group.count()), group.count());
  }
}

}  // namespace

Driver::Driver(const scheduler::Scheduler::Options& options, const Parts& parts)
    : scheduler_(options),
      parts_(parts),
      credits_({.store = parts.store,
                .space = parts.space,
                .retention = parts.retention,
                .scheduler = scheduler_,
                .send = [this](auto engine,
                               auto orders) { parts_.supervisor.Send(engine, std::move(orders)); },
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
  needs_tick_ = true;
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
                              Handle(scheduler::RetireRequested{event.engine});
                            },
                            [&](const scheduler::Overdue& overdue) { Handle(overdue); },
                            [&](const supervisor::Exit& exit) { OnExit(event.engine, exit); }},
             event.what);
}

void Driver::OnReport(scheduler::EngineId engine, internal::Report& report) {
  credits_.OnReport(engine, report);
  if (report.has_ready()) {
    credits_.Open(engine);
    runtimes_.OnReady(engine, report.ready().environment());
    return Handle(scheduler::EngineReady{engine});
  }
  if (const internal::Usage& it = report.usage(); report.has_usage()) {
    return Handle(scheduler::Usage{
        .engine = engine, .grant = it.grant(), .busy = it.busy(), .ready = it.ready()});
  }
  if (report.has_stalled()) return Handle(scheduler::Stalled{engine, report.stalled()});
  if (report.has_tally()) return Count(report.tally(), parts_.stats);
  if (report.has_worn()) {
    spdlog::info("engine {} gets no more jobs: {}", engine,
                 absl::Utf8SafeCHexEscape(report.worn()));
    return Handle(scheduler::RetireRequested{engine});
  }
  if (report.has_warning()) {
    spdlog::warn("a job in engine {}: {}", engine, absl::Utf8SafeCHexEscape(report.warning()));
  }
  if (report.ended().threads_left() || report.has_stray_threads()) {
    spdlog::info("engine {} gets no more jobs: a stopped job left threads in it", engine);
    Handle(scheduler::RetireRequested{engine});
  }
  const scheduler::Attempt attempt{.job = report.job(), .fence = report.fence(), .engine = engine};
  if (!scheduler_.IsCurrent(attempt)) {
    parts_.retention.Release(wire::BlobIds(report));
    return;
  }
  switch (report.kind_case()) {
    case internal::Report::kStarted:
      return Handle(scheduler::Started{attempt});
    case internal::Report::kWaitedSeconds:
      return Handle(scheduler::Waited{attempt, concurrent::Seconds(report.waited_seconds())});
    case internal::Report::kAwaiting:
      return Handle(scheduler::Awaiting{attempt});
    case internal::Report::kFailing:
      return Handle(scheduler::Failing{attempt, report.failing().SerializeAsString()});
    case internal::Report::kEnded:
      return Handle(ToEnded(attempt, report.ended()));
    default:
      if (report.has_progress() && progress_.contains(attempt.job)) {
        uint64_t& done = progress_[attempt.job];
        report.mutable_progress()->set_done(done = std::max(done, report.progress().done()));
      }
      if (report.has_checkpoint() || (report.has_batch() && report.kept()))
        Handle(scheduler::Progressed{attempt});
      return parts_.recorder.Record(report, scheduler_.PolicyOf(attempt.job));
  }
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
  const std::string_view output = absl::StripAsciiWhitespace(exit.stack);
  runtimes_.OnExit(engine, !at_fault        ? ""
                           : output.empty() ? "it " + exit.cause
                                            : std::string(output));
  Handle(ToEngineDied(engine, exit));
}

void Driver::OnFinish(scheduler::Finish& finish) {
  if (!finish.policy.open_ended) {
    parts_.stats.Finished(activity::Now(), StateOf(finish.outcome),
                          activity::ToSeconds(finish.age.count()));
  }
  parts_.loader.Forget(finish.job);
  credits_.OnFinish(finish.job);
  if (finish.policy.durable) parts_.results.Offer(finish.policy.queue);
  parts_.recorder.Record(std::move(finish));
}

void Driver::Tick() {
  needs_tick_ = false;
  const activity::Nanos now = activity::Now();
  const absl::Overload sort{[&](scheduler::Finish& finish) { OnFinish(finish); },
                            [&](auto& action) {
                              if constexpr (requires { parts_.recorder.Record(action); }) {
                                parts_.recorder.Record(action);
                              } else {
                                commands_.push_back(std::move(action));
                              }
                            }};
  for (scheduler::Action& action : scheduler_.Tick(Now())) std::visit(sort, action);
  const auto running = static_cast<uint32_t>(scheduler_.running_jobs());
  const auto unfinished = static_cast<uint32_t>(scheduler_.unfinished_jobs());
  parts_.stats.SetDepth(now, {.queued = unfinished - running, .running = running});
}

void Driver::BeforeCommit() {
  const auto later = std::ranges::find_if(commands_, [this](const scheduler::Action& action) {
    const auto* dispatch = std::get_if<scheduler::Dispatch>(&action);
    return dispatch != nullptr ? !parts_.loader.Has(dispatch->job)
                               : !std::holds_alternative<scheduler::Grant>(action);
  });
  const std::vector early(std::move_iterator(commands_.begin()), std::move_iterator(later));
  commands_.erase(commands_.begin(), later);
  Perform(early);
}

void Driver::AfterCommit() {
  parts_.recorder.OnCommit(scheduler_.unfinished_jobs());
  Perform(std::exchange(commands_, {}));
  credits_.Tick();
}

void Driver::Perform(const std::vector<scheduler::Action>& actions) {
  std::vector<JobId> jobs;
  for (const scheduler::Action& action : actions) {
    if (const auto* dispatch = std::get_if<scheduler::Dispatch>(&action))
      jobs.push_back(dispatch->job);
  }
  std::vector<absl::StatusOr<JobLoader::Loaded>> runs = parts_.loader.Take(jobs);
  OrderSender sender(parts_.supervisor);
  size_t next_run = 0;
  const absl::Overload perform{
      [&](const scheduler::StartEngine& it) {
        parts_.stats.EngineStarted();
        if (!supervisor::IsClientsRuntime(it.runtime)) runtimes_.OnStart(it.engine, it.runtime);
        if (const absl::Status status = parts_.supervisor.Start(it.engine, it.runtime);
            !status.ok()) {
          // A shortage may pass.
          const bool is_gone = absl::IsNotFound(status) || absl::IsPermissionDenied(status);
          using Fault = scheduler::EngineDied::Fault;
          OnExit(it.engine,
                 {.fault = is_gone || !runtimes_.complete() ? Fault::kOwn : Fault::kDoubtful,
                  .cause = absl::StrCat("could not be started: ", status.message()),
                  .launched = false});
        } else {
          cannot_launch_ = false;
        }
      },
      [&](const scheduler::KillEngine& it) { parts_.supervisor.Kill(it.engine); },
      [&](const scheduler::RemoveScratch& it) {
        progress_.erase(it.job);
        parts_.supervisor.RemoveSharedScratch(it.job, it.fence);
      },
      [&](const scheduler::Dispatch& it) {
        if (it.member) progress_.try_emplace(it.job);
        absl::StatusOr<JobLoader::Loaded>& loaded = runs.at(next_run++);
        if (!loaded.ok()) return Handle(Unloadable({it.job, it.fence, it.engine}, loaded.status()));
        sender.AddRun(it, *std::move(loaded));
      },
      [&](const scheduler::Grant& it) {
        internal::Grant& grant = *sender.Add(it.engine, 0).mutable_grant();
        grant.set_number(it.number);
        grant.set_slots(it.slots);
        grant.set_shared(it.shared);
      },
      [&](const scheduler::Recall& it) { sender.Add(it.engine, it.job).mutable_recall(); },
      [&](const scheduler::Interrupt& it) { sender.Add(it.engine, it.job).mutable_interrupt(); },
      [](const auto& /*write*/) {}};
  for (const scheduler::Action& action : actions) std::visit(perform, action);
}

scheduler::Time Driver::NextDeadline() const {
  if (needs_tick_) return scheduler::Time::min();
  const scheduler::Time next = scheduler_.NextDeadline();
  return std::min(next == scheduler::Time::max() ? next : next + time_stalled_,
                  credits_.NextDeadline());
}

}  // namespace treadle::coordinator
