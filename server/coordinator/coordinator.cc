#include "server/coordinator/coordinator.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/status/status_macros.h"
#include "server/coordinator/translate.h"
#include "server/store/retention_queries.h"
#include "server/wire/errors.h"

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
      driver_(options.scheduler,
              {store, loader_, recorder_, results_, retention_, space_, supervisor, stats}) {}

absl::Status Coordinator::Start() {
  // The first engines start while the jobs are read, and need no write: the disk may be full.
  driver_.Tick();
  driver_.AfterCommit();
  ABSL_RETURN_IF_ERROR(Recover());
  while (true) {
    if (runtimes().complete()) return absl::OkStatus();
    if (const auto failure = runtimes().failure()) return absl::InternalError(failure->cause);
    if (driver_.scheduler().stopped()) return wire::StoppingError();
    Turn();
  }
}

absl::Status Coordinator::Recover() {
  const auto end_sessions = [](store::Writer& writer) {
    writer.EndSession(std::nullopt);
    return Followup();
  };
  commits_.Propose({.write = end_sessions, .durability = store::Durability::kWritten});
  return store_.Read([this](store::Reader& reader) {
    for (std::string& queue : reader.PausedQueues()) {
      driver_.Handle(scheduler::QueuePaused{.queue = std::move(queue), .paused = true});
    }
    reader.ForEachUnfinished([this](const store::Unfinished& left) {
      scheduler::Admitted admitted = ToAdmitted(left.job, left.definition, left.record);
      admitted.recovery = left.recovery;
      driver_.Handle(std::move(admitted));
    });
    results_.Recover(reader);
    for (const JobId job : store::RetentionQueries(reader).WithUnsyncedBatches()) {
      // A result must not pass for whole once its batches are gone.
      const bool final = store::IsFinal(reader.Status(job).state());
      commits_.Add(store::Durability::kWritten, [this, job, final](store::Writer& writer) {
        retention_.Release(final ? writer.Remove(job)
                                 : writer.Discard({.job = job, .batches = true}));
      });
    }
    spdlog::info("{} unfinished jobs recovered", driver_.scheduler().unfinished_jobs());
  });
}

void Coordinator::Serve() {
  while (stalled_ ? Clock::now() < give_up_ : !driver_.scheduler().stopped()) Turn();
  read_marks_.Propose();
  if (commits_.Commit()) driver_.AfterCommit();
  requests_.Close();
  while (const std::optional<Request> request = requests_.Receive()) {
    if (*request) (*request)(false);
  }
  results_.Close(wire::StoppingError());
  notifier_.Close();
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
  driver_.Tick();
  if (!stalled_) driver_.BeforeCommit();
  results_.Tick();
  ProposeReadMarks();
  retention_.Tick();
  if (!stalled_ && !commits_.empty() && Clock::now() < commits_.due()) {
    deferring_ = true;  // First, so that a watcher who comes too late for the next line wakes it.
    if (!driver_.IsAwaited()) return;
  }
  admitted_this_turn_ = 0;
  stalled_ = !commits_.Commit();
  deferring_ = std::exchange(has_cancelled_, false) || gather_until_.has_value();
  driver_.SetStalled(stalled_);
  if (!stalled_) driver_.AfterCommit();
}

void Coordinator::MarkRead(std::string_view job_id) {
  if (const auto id = store::PublicId::Parse(job_id)) read_marks_.Add(*id);
}

void Coordinator::ProposeReadMarks() {
  const concurrent::Deadline now = Clock::now();
  if (retention_.NextDeadline() <= now && (retention_.has_demands() || space_.Now().excess() > 0)) {
    read_marks_.Propose();
  } else if (now >= last_event_ + kQuiet || read_marks_.size() > kMaxWaitingReads) {
    read_marks_.Propose(kReadsPerTurn);
  }
}

void Coordinator::Flush(Done done) {
  Propose({.write = [](store::Writer&) { return Followup(); },
           .done = std::move(done),
           .durability = store::Durability::kWritten});
}

concurrent::Deadline Coordinator::NextDeadline() const {
  return std::min({commits_.due(), driver_.NextDeadline(), results_.NextDeadline(),
                   retention_.NextDeadline(), gather_until_.value_or(concurrent::kNever)});
}

void Coordinator::Receive(std::unique_lock<std::mutex>& turn) {
  concurrent::Deadline deadline = Clock::now() + Seconds(0.1);
  if (!stalled_) {
    deadline = NextDeadline();
    // Read marks wake nobody, and most come just after a commit.
    if (const auto quiet = last_event_ + kQuiet; Clock::now() < quiet || read_marks_.size() > 0) {
      deadline = std::min(deadline, quiet);
    }
  }
  const bool read_reports = !stalled_ || !runtimes().complete();
  for (int events = 0; events < kMaxEventsPerTurn; ++events) {
    auto request = requests_.ReceiveCase();
    auto engine = supervisor_.events().ReceiveCase();
    if (deadline != concurrent::Deadline::min()) {
      wakes_at_ = deadline;
      is_asleep_ = true;
      turn.unlock();
    }
    concurrent::Select({&request, read_reports ? &engine : nullptr}, deadline);
    if (is_asleep_.exchange(false)) turn.lock();
    if (request.value) {
      Handle(*request.value);
    } else if (engine.value) {
      driver_.Handle(*std::move(engine.value));
    } else {
      return;
    }
    if (events == 0) last_event_ = Clock::now();
    deadline = concurrent::Deadline::min();
  }
}

void Coordinator::Handle(const Request& request) {
  if (!request) return;
  ScheduleGathered();
  request(true);
}

void Coordinator::Post(Request request) {
  auto sending = requests_.SendCase(std::move(request));
  concurrent::Select({&sending});
  if (sending.unsent) (*sending.unsent)(false);
}

void Coordinator::Propose(Proposal proposal) {
  Post([this, proposal = std::move(proposal)](bool running) mutable {
    running ? commits_.Propose(std::move(proposal)) : proposal.done(wire::StoppingError());
  });
}

}  // namespace treadle::coordinator
