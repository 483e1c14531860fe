#include "server/supervisor/engine_process.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/posix/memory.h"
#include "server/posix/scratch.h"

namespace treadle::supervisor {
namespace {

constexpr size_t kMaxLoggedLine = 4096;
constexpr size_t kMaxStack = 16384;
// Reads from one descriptor before the other gets its turn. It covers a full socket or pipe.
constexpr int kReadsPerTurn = 256;

std::string SignalName(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? absl::StrCat("SIG", name) : absl::StrCat("signal ", signal);
}

void RemoveScratch(const std::filesystem::path& scratch) {
  posix::RemoveExecutableFolder(scratch);
  std::error_code ignored;
  std::filesystem::remove_all(scratch, ignored);
}

}  // namespace

absl::StatusOr<std::unique_ptr<EngineProcess>> EngineProcess::Start(EngineId id, Launch launch,
                                                                    AdoptBlobs adopt,
                                                                    EventChannel& events) {
  const std::filesystem::path scratch =
      std::filesystem::path(launch.config.scratch_folder()) / absl::StrCat("engine-", id);
  launch.config.set_scratch_folder(scratch.native());
  launch.config.set_daemon_pid(getpid());
  posix::LinkExecutableFolder(scratch);
  absl::StatusOr<Spawned> process = Spawn(launch);
  if (!process.ok()) {
    RemoveScratch(scratch);
    return process.status();
  }
  std::unique_ptr<EngineProcess> engine(
      new EngineProcess(id, *std::move(process), scratch, std::move(adopt), events));
  auto page = wire::Page::Map(engine->process_.page.get(), launch.config.workers());
  if (!page.ok()) return page.status();
  engine->page_ = *std::move(page);
  spdlog::info("engine {} started as process {}", id, engine->process_.pid);

  engine->listener_ = std::jthread([self = engine.get()] { self->Listen(); });
  engine->writer_ = std::jthread([self = engine.get()] {
    while (const std::optional<std::string> bytes = self->unsent_.Receive()) {
      // If the engine has died, the listener says so.
      wire::SendAll(self->process_.socket.get(), *bytes).IgnoreError();
      --self->unsent_count_;
    }
  });
  return engine;
}

EngineProcess::EngineProcess(EngineId id, Spawned process, std::filesystem::path scratch,
                             AdoptBlobs adopt, EventChannel& events)
    : id_(id),
      process_(std::move(process)),
      scratch_(std::move(scratch)),
      adopt_(std::move(adopt)),
      events_(events) {}

EngineProcess::~EngineProcess() {
  Kill();
  unsent_.Close();
  shutdown(process_.socket.get(), SHUT_WR);
  listener_ = {};
  writer_ = {};
  // Only now may its number go to another process.
  waitpid(process_.pid, nullptr, 0);
}

void EngineProcess::Send(const internal::Orders& orders) {
  std::string bytes;
  wire::AppendFrame(orders, bytes);
  // Waking the writer would take longer than writing.
  if (unsent_count_ == 0) {
    const ssize_t sent =
        send(process_.socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    bytes.erase(0, std::max<ssize_t>(sent, 0));
  }
  if (bytes.empty()) return;
  ++unsent_count_;
  unsent_.Send(std::move(bytes));
}

void EngineProcess::Kill(std::string cause, Fault fault) {
  if (const concurrent::MutexLock lock(mutex_); !killed_for_)
    killed_for_.emplace(std::move(cause), fault);
  kill(-process_.pid, SIGKILL);
  kill(process_.pid, SIGKILL);  // In case a job has moved it to another group.
}

bool EngineProcess::killed() const {
  const concurrent::MutexLock lock(mutex_);
  return killed_for_.has_value();
}

bool EngineProcess::AskToExit() {
  const auto runs_code = [](const wire::Page::Slot& slot) { return slot.item_plus_one != 0; };
  if (heartbeat() == 0 || std::ranges::any_of(page_->slots(), runs_code)) {
    return false;
  }
  is_exiting_ = true;
  internal::Orders orders;
  orders.add_orders()->mutable_exit();
  Send(orders);
  return true;
}

bool EngineProcess::Idle() const {
  return std::ranges::all_of(page_->slots(), [](const auto& slot) { return slot.job == 0; });
}

std::vector<scheduler::Overdue> EngineProcess::ItemsDueBefore(concurrent::Deadline time) const {
  std::multimap<int64_t, scheduler::Overdue> due;
  for (const wire::Page::Slot& slot : page_->slots()) {
    const int64_t deadline = slot.deadline;
    const scheduler::Overdue item{.engine = id_, .job = slot.job, .item = slot.item_plus_one - 1};
    // The second look shows that the worker has not moved on meanwhile.
    if (deadline != 0 && deadline < time.time_since_epoch().count() && slot.deadline == deadline) {
      due.emplace(deadline, item);
    }
  }
  const auto items = std::views::values(due);
  return {items.begin(), items.end()};
}

uint64_t EngineProcess::PrivateBytes() const { return posix::PrivateBytes(process_.pid); }

void EngineProcess::Listen() {
  std::array<pollfd, 3> watched{{{.fd = process_.socket.get(), .events = POLLIN},
                                 {.fd = process_.output.get(), .events = POLLIN},
                                 {.fd = process_.exited.get(), .events = POLLIN}}};
  auto& [socket, output, exited] = watched;
  while (exited.revents == 0) {
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    if (socket.revents != 0 || exited.revents != 0) ForwardReports();
    if (output.revents != 0 || exited.revents != 0) LogOutput();
    for (pollfd& stream : {std::ref(socket), std::ref(output)}) {
      if ((stream.revents & ~POLLIN) != 0) stream.fd = -1;
    }
  }
  Exit exit = DescribeExit();
  Kill();
  RemoveScratch(scratch_);
  events_.Send({.engine = id_, .what = std::move(exit)});
}

void EngineProcess::ForwardReports() {
  for (int reads = 0; reads < kReadsPerTurn; ++reads) {
    if (!frames_.Receive(process_.socket.get(), MSG_DONTWAIT)) return;
    if (!socket_trusted_) continue;
    const absl::Status status = ForwardWholeFrames();
    if (status.ok()) continue;
    socket_trusted_ = false;
    Kill(absl::StrCat("was killed because its report was unusable (", status.message(), ")"),
         absl::IsResourceExhausted(status) ? Fault::kCrowding : Fault::kDoubtful);
  }
}

// Together, so that the blobs which were reported during one sync share the next.
absl::Status EngineProcess::ForwardWholeFrames() {
  std::vector<internal::Reports> frames;
  absl::StatusOr<bool> whole = true;
  while (whole.ok() && *whole) whole = frames_.Next(frames.emplace_back());
  frames.pop_back();
  if (absl::Status adopted = adopt_(frames); !adopted.ok()) return adopted;
  for (internal::Reports& frame : frames) events_.Send({.engine = id_, .what = std::move(frame)});
  return whole.status();
}

void EngineProcess::LogOutput() {
  const auto log_line = [this] {
    spdlog::info("engine {} wrote: {}", id_, absl::Utf8SafeCHexEscape(unfinished_line_));
    unfinished_line_.clear();
  };
  std::array<char, 4096> piece{};
  for (int reads = 0; reads < kReadsPerTurn; ++reads) {
    const ssize_t got = read(process_.output.get(), piece.data(), piece.size());
    if (got <= 0) break;
    for (const char byte : std::span(piece.data(), got)) {
      if (byte != '\n') unfinished_line_ += byte;
      if (byte == '\n' || unfinished_line_.size() >= kMaxLoggedLine) log_line();
    }
  }
  if (!unfinished_line_.empty()) log_line();
}

Exit EngineProcess::DescribeExit() {
  Exit exit;
  for (const wire::Page::Slot& slot : page_->slots()) {
    if (slot.job == 0) continue;
    auto& activity = exit.activities.emplace_back();
    activity.job = slot.job;
    if (slot.item_plus_one != 0) activity.item = slot.item_plus_one - 1;
  }

  exit.stack.resize(kMaxStack);
  exit.stack.resize(
      std::max<ssize_t>(0, pread(process_.crash_output.get(), exit.stack.data(), kMaxStack, 0)));
  std::erase_if(exit.stack, [](char byte) { return byte != '\n' && !absl::ascii_isprint(byte); });

  siginfo_t info{};
  waitid(P_PID, process_.pid, &info, WEXITED | WNOWAIT);
  const concurrent::MutexLock lock(mutex_);
  if (killed_for_) {
    std::tie(exit.cause, exit.fault) = *killed_for_;
  } else if (is_exiting_) {
    return exit;
  } else if (info.si_code == CLD_EXITED) {
    exit.cause = absl::StrCat("exited with status ", info.si_status);
  } else {
    exit.cause = absl::StrCat("was ended by ", SignalName(info.si_status));
    if (info.si_status == SIGKILL || info.si_status == SIGTERM) exit.fault = Fault::kDoubtful;
  }
  return exit;
}

}  // namespace treadle::supervisor
