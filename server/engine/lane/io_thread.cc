// The thread that watches a lane's socket. It is never attached to Python, so it also works while
// the interpreter is stuck.
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <thread>

#include "absl/strings/str_cat.h"
#include "server/engine/lane/lane.h"
#include "server/engine/lane/task_scope.h"
#include "server/posix/socket.h"

namespace treadle::engine {
namespace {

using concurrent::Clock;
using concurrent::Deadline;
using std::chrono::milliseconds;

constexpr milliseconds kIdleLife(1000);
// The longest that a task waits, while a worker is free, behind one that was taken to be short.
constexpr milliseconds kShortRound(1);
constexpr milliseconds kLongRound(50);

void AwaitEither(int socket, const posix::Fd& wakeup, Clock::duration timeout) {
  std::array<pollfd, 2> watched{
      {{.fd = socket, .events = POLLIN}, {.fd = wakeup.get(), .events = POLLIN}}};
  poll(watched.data(), watched.size(),
       static_cast<int>(std::chrono::ceil<milliseconds>(timeout).count()));
  if (eventfd_t count = 0; watched[1].revents != 0) eventfd_read(wakeup.get(), &count);
}

}  // namespace

void Lane::Open() {
  job_->OnRecall([wakeup = wakeup_] { eventfd_write(wakeup->get(), 1); });
  std::thread([self = shared_from_this(), resume = job_->Hold()]() mutable {
    pthread_setname_np(pthread_self(), "lane-io");
    self->RunIoThread();
    resume([lane = std::move(self)](Worker&) { return Turn::Done(); });
  }).detach();
}

void Lane::RunIoThread() {
  for (bool connected = false; !connected || callee_;) {
    try {
      if (!std::exchange(connected, true)) Connect();
      while (const auto sleep = callee_ ? Poll(Clock::now()) : std::nullopt) {
        AwaitEither(hung_up_ ? -1 : callee_->descriptor(), *wakeup_, *sleep);
      }
      const MutexLock lock(mutex_);
      callee_.reset();
    } catch (const std::exception& error) {
      Abort(v1::FAILURE_KIND_EXCEPTION, absl::StrCat("the lane is broken: ", error.what()));
    }
  }
  SendTally();
}

void Lane::Connect() {
  const absl::StatusOr<posix::Fd> client =
      posix::Connect(posix::AbstractName(job_->spec().lane().socket()), SOCK_NONBLOCK);
  if (!client.ok()) throw std::runtime_error(std::string(client.status().message()));
  for (pollfd watched{.fd = client->get(), .events = POLLIN};
       poll(&watched, 1, kLongRound.count()) <= 0;) {
    if (job_->context().Done() || job_->recalled()) return;
  }
  std::vector<posix::Fd> files = lane::ReceiveFiles(*client).files;
  if (files.size() != lane::Ends::kCount) {
    throw lane::ProtocolError("the client has not sent its ends");
  }
  lane::Ends ends;
  for (size_t i = 0; i < files.size(); ++i) *ends.All()[i] = std::move(files[i]);
  const MutexLock lock(mutex_);
  callee_.emplace(std::move(ends));
  last_active_ = Clock::now();
}

std::optional<Clock::duration> Lane::Poll(Deadline now) {
  if (now >= tally_due_) {
    tally_due_ = now + kLongRound;
    SendTally();
  }
  MutexLock lock(mutex_);
  std::vector<uint64_t> cancelled;
  hung_up_ = hung_up_ || job_->context().Done() || !callee_->Listen(cancelled);
  closed_ = closed_ || hung_up_ || job_->recalled();
  if (hung_up_) callee_->HangUp();
  for (const uint64_t task : cancelled) CancelLocked(task, now);

  const uint64_t progress = callee_->progress();
  const bool progressed = std::exchange(progress_seen_, progress) != progress;
  AddRunnerLocked(/*urgent=*/!progressed ||
                  (runners_ == 0 && (!callee_->IsLedByAnother() || AreTasksLongLocked())));
  if (runners_ > 0 || (!closed_ && (progressed || callee_->held_up()))) last_active_ = now;
  if (runners_ == 0) return IdleLocked(now, /*was_active=*/progressed);

  const bool wants_runners = !closed_ && runners_ < job_->engine().config.workers() &&
                             (progressed || !callee_->wants_wake_up());
  // A task that outlasts its interrupt takes its lane along, which the daemon can stop by force.
  std::optional<uint64_t> stuck;
  const double grace = job_->engine().config.stop_grace_seconds();
  for (const RunnerState* it : runner_states_) {
    if (it->cancelled && it->scope->stop().IsKillDue(now, grace)) stuck = it->task;
  }
  const bool client_gone = hung_up_ && busy_ > 0;
  lock.unlock();
  if (stuck || client_gone) {
    Abort(v1::FAILURE_KIND_CANCELLED, stuck ? "a task would not stop" : "the client has gone",
          stuck);
  }
  return wants_runners ? kShortRound : kLongRound;
}

std::optional<Clock::duration> Lane::IdleLocked(Deadline now, bool was_active) {
  const bool owes_replies = callee_->held_up() && !hung_up_;
  closed_ = closed_ || now >= last_active_ + kIdleLife;
  if (closed_ && (!owes_replies || now >= last_active_ + kIdleLife)) return std::nullopt;
  if (!closed_ && !callee_->wants_wake_up()) return kShortRound;
  // The client wakes only one member for a task, and that one may be busy with another job.
  const bool has_others = !job_->engine().config.runtime().empty();
  return was_active || has_others || !tally_.empty() ? kLongRound : last_active_ + kIdleLife - now;
}

void Lane::CancelLocked(uint64_t task, Deadline now) {
  for (RunnerState* runner : runner_states_) {
    if (runner->scope == nullptr || runner->task != task) continue;
    runner->cancelled = true;
    runner->scope->Cancel(now);
  }
}

void Lane::Abort(v1::FailureKind kind, const std::string& message, std::optional<uint64_t> task) {
  v1::Failure failure;
  failure.set_kind(kind);
  failure.set_message(message);
  if (task) failure.set_item_index(*task);
  job_->Fail(std::move(failure));
}

void Lane::SendTally() {
  internal::Report report;
  if (const MutexLock lock(mutex_); !tally_.empty()) *report.mutable_tally() = tally_.Take();
  if (report.has_tally()) job_->Send(std::move(report));
}

}  // namespace treadle::engine
