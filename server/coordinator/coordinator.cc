#include "server/coordinator/coordinator.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>

#include "absl/status/status_macros.h"
#include "server/coordinator/translate.h"

namespace treadle::coordinator {
namespace {

using concurrent::Clock;
using concurrent::Seconds;

// So that a flood from one side cannot put off the commit for ever.
constexpr int kMaxEventsPerTurn = 512;
constexpr size_t kMaxWaitingReads = 250'000;
constexpr size_t kReadsPerTurn = 1000;
constexpr auto kQuiet = std::chrono::milliseconds(500);

}  // namespace

Coordinator::Coordinator(const Options& options, store::Store& store,
                         supervisor::Supervisor& supervisor, activity::JobStats& stats)
    : options_(options),
      store_(store),
      supervisor_(supervisor),
      stats_(stats),
      driver_(options.scheduler, {.store = store,
                                  .ledger = ledger_,
                                  .hub = hub_,
                                  .results = results_,
                                  .retention = retention_,
                                  .space = space_,
                                  .runs = runs_,
                                  .supervisor = supervisor,
                                  .stats = stats}) {}

absl::Status Coordinator::Start() {
  // The first engines start while the jobs are read, and need no write: the disk may be full.
  driver_.Settle();
  driver_.CarryOut();
  ABSL_RETURN_IF_ERROR(Recover());
  while (true) {
    if (environments().complete()) return absl::OkStatus();
    if (const auto failure = environments().failure()) return absl::InternalError(failure->cause);
    if (driver_.scheduler().stopped()) return wire::StoppingError();
    Turn();
  }
}

absl::Status Coordinator::Recover() {
  ledger_.Propose({.durability = store::Durability::kWritten,
                   .write =
                       [](store::Writer& writer) {
                         writer.EndSession(std::nullopt);
                         return absl::OkStatus();
                       },
                   .done = [](const absl::Status&) {}});
  return store_.Read([this](store::Reader& reader) {
    for (std::string& queue : reader.PausedQueues()) {
      driver_.Handle(scheduler::QueuePaused{.queue = std::move(queue), .paused = true});
    }
    reader.ForEachUnfinished([this](const store::Unfinished& job, const auto& recovery) {
      scheduler::Admitted admitted = ToAdmitted(job);
      admitted.recovery = recovery;
      driver_.Handle(std::move(admitted));
    });
    results_.Recover(reader);
    for (const JobId job : reader.WithUnsyncedBatches()) {
      // A result must not pass for whole once its batches are gone.
      const bool final = store::IsFinal(reader.Status(job).state());
      ledger_.Record(store::Durability::kWritten, [this, job, final](store::Writer& writer) {
        retention_.Release(final ? writer.Remove(job) : writer.DropBatches(job));
      });
    }
    spdlog::info("{} unfinished jobs recovered", driver_.scheduler().unfinished_jobs());
  });
}

void Coordinator::Run() {
  while (stalled_ ? Clock::now() < give_up_ : !driver_.scheduler().stopped()) Turn();
  reads_.Propose();
  if (ledger_.Commit()) driver_.CarryOut();
  requests_.Close();
  while (const std::optional<Request> request = requests_.Receive()) {
    if (*request) (*request)(false);
  }
  results_.Close(wire::StoppingError());
  hub_.Close();
}

void Coordinator::Stop(double grace_seconds) {
  Post([this, grace = Seconds(grace_seconds)](bool running) {
    if (!running) return;
    give_up_ = std::min(give_up_, Clock::now() + grace);
    driver_.Handle(scheduler::ShutdownRequested{grace});
  });
}

void Coordinator::Turn() {
  std::unique_lock turn(turn_);
  Receive(turn);
  if (gather_until_ && Clock::now() >= *gather_until_) ScheduleGathered();
  driver_.Settle();
  if (!stalled_) driver_.CarryOutEarly();
  results_.Settle();
  SettleReads();
  retention_.Settle();
  if (!stalled_ && !ledger_.empty() && Clock::now() < ledger_.due()) {
    deferring_ = true;  // First, so that a watcher who comes too late for the next line wakes it.
    if (!driver_.IsAwaited()) return;
  }
  admitted_this_turn_ = 0;
  stalled_ = !ledger_.Commit();
  deferring_ = std::exchange(has_cancelled_, false) || gather_until_.has_value();
  driver_.SetStalled(stalled_);
  if (!stalled_) driver_.CarryOut();
}

void Coordinator::MarkRead(std::string_view job_id) {
  if (const auto id = store::PublicId::Parse(job_id)) reads_.Add(*id);
}

void Coordinator::SettleReads() {
  const concurrent::Deadline now = Clock::now();
  if (retention_.NextDeadline() <= now && (retention_.has_demands() || space_.Now().excess() > 0)) {
    reads_.Propose();
  } else if (now >= last_event_ + kQuiet || reads_.size() > kMaxWaitingReads) {
    reads_.Propose(kReadsPerTurn);
  }
}

void Coordinator::Flush(Done done) {
  Propose([](store::Writer&) { return Followup(); }, std::move(done), store::Durability::kWritten);
}

concurrent::Deadline Coordinator::NextDeadline() const {
  return std::min({ledger_.due(), driver_.NextDeadline(), results_.NextDeadline(),
                   retention_.NextDeadline(), gather_until_.value_or(concurrent::kNever)});
}

void Coordinator::Receive(std::unique_lock<std::mutex>& turn) {
  concurrent::Deadline deadline = Clock::now() + Seconds(0.1);
  if (!stalled_) {
    deadline = NextDeadline();
    // Reads wake nobody, and most come just after a commit.
    if (const auto quiet = last_event_ + kQuiet; Clock::now() < quiet || reads_.size() > 0) {
      deadline = std::min(deadline, quiet);
    }
  }
  const bool hear_engines = !stalled_ || !environments().complete();
  for (int events = 0; events < kMaxEventsPerTurn; ++events) {
    auto request = requests_.ReceiveCase();
    auto engine = supervisor_.events().ReceiveCase();
    if (deadline != concurrent::Deadline::min()) {
      wakes_at_ = deadline;
      is_asleep_ = true;
      turn.unlock();
    }
    concurrent::Select({&request, hear_engines ? &engine : nullptr}, deadline);
    if (is_asleep_.exchange(false)) turn.lock();
    if (request.value) {
      Serve(*request.value);
    } else if (engine.value) {
      driver_.Handle(*std::move(engine.value));
    } else {
      return;
    }
    if (events == 0) last_event_ = Clock::now();
    deadline = concurrent::Deadline::min();
  }
}

void Coordinator::Serve(const Request& request) {
  if (!request) return;
  ScheduleGathered();
  request(true);
}

void Coordinator::Post(Request request) {
  auto sending = requests_.SendCase(std::move(request));
  concurrent::Select({&sending});
  if (sending.unsent) (*sending.unsent)(false);
}

void Coordinator::Post(Ledger::Proposal proposal) {
  Post([this, proposal = std::move(proposal)](bool running) mutable {
    running ? ledger_.Propose(std::move(proposal)) : proposal.done(wire::StoppingError());
  });
}

Ledger::Proposal Coordinator::ToProposal(Change change, Done done, store::Durability durability,
                                         bool adds_work) {
  auto followup = std::make_shared<absl::StatusOr<Followup>>();
  return {.durability = durability,
          .adds_work = adds_work,
          .write =
              [change = std::move(change), followup](store::Writer& writer) {
                *followup = change(writer);
                return followup->status();
              },
          .done =
              [done = std::move(done), followup](const absl::Status& status) {
                if (status.ok() && **followup) (**followup)();
                done(status);
              }};
}

void Coordinator::Propose(Change change, Done done, store::Durability durability, bool adds_work) {
  Post(ToProposal(std::move(change), std::move(done), durability, adds_work));
}

}  // namespace treadle::coordinator
