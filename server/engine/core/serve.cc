#include "server/engine/core/serve.h"

#include <fcntl.h>
#include <google/protobuf/json/json.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "server/engine/core/kinds.h"
#include "server/engine/core/watchdog.h"
#include "server/engine/core/worker.h"
#include "server/engine/core/worker_pool.h"
#include "server/engine/sharing/abc_cache.h"
#include "server/wire/page.h"

namespace treadle::engine {
namespace {

// For the signal and fork handlers.
pid_t engine_pid = 0;
wire::Page* shared_page = nullptr;

// Takes the jobs' subprocesses along.
[[noreturn]] void Die(int /*signal*/ = 0) {
  if (getpgrp() == engine_pid) kill(0, SIGKILL);
  _exit(1);
}

// Beats only while it can attach, which a collection that never starts would prevent. With the GIL
// on, any long call into C would too; so then it only shows that the process runs.
[[noreturn]] void SendHeartbeats(Engine& engine) {
  // Each thread has its own such signal. This one wakes a stopped engine to take the fatal one.
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  while (true) {
    ++engine.page.heartbeat;
    const py::gil_scoped_release detached;
    do {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    } while (engine.gil_enabled && ++engine.page.heartbeat != 0);
  }
}

void Open(Job& job, Worker& worker) {
  const v1::JobSpec& spec = job.spec();
  // The daemon gives an engine jobs of only one bundle.
  if (!job.bundle().empty()) CallRunner("enter_bundle", job.bundle());
  job.NoteBundleState();
  if (spec.has_call()) RunCall(job, worker);
  if (spec.has_map()) PlanMap(job);
  if (spec.has_lane()) OpenLane(job);
  if (spec.has_map_reduce()) PlanMapReduce(job);
}

void HandleOrder(Engine& engine, internal::Order& order,
                 std::shared_ptr<const internal::Run>& latest_run) {
  if (order.has_run()) {
    latest_run.reset(order.release_run());
    return Job::Open(engine, order.job(), latest_run, std::nullopt, Open);
  }
  if (order.has_run_next()) {
    return Job::Open(engine, order.job(), latest_run, std::move(*order.mutable_run_next()), Open);
  }
  if (order.has_credit()) return engine.credit.Add(order.credit());
  if (order.has_grant()) return engine.dispatcher.SetGrant(order.grant());
  const std::shared_ptr<Job> job = engine.jobs.Find(order.job());
  if (job != nullptr && order.has_recall()) job->Recall();
  if (job != nullptr && order.has_interrupt()) job->Interrupt();
}

}  // namespace

void BindToDaemon(int daemon) {
  engine_pid = getpid();
  prctl(PR_SET_NAME, "treadle-engine");  // Whichever program hosts it.
  // By signal, since the end of the socket goes unnoticed if the main thread is held up.
  const int orphaned = SIGRTMIN + 3;
  std::ignore = std::signal(orphaned, Die);
  prctl(PR_SET_PDEATHSIG, orphaned);
  if (getppid() != daemon) Die();

  for (const int fd : {wire::kSocketFd, wire::kPageFd, wire::kCrashOutputFd}) {
    fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
  pthread_atfork(nullptr, nullptr, [] {
    if (shared_page == nullptr) return;
    std::exchange(shared_page, nullptr)->Disconnect();
    close(wire::kSocketFd);
  });
  // When the machine runs out of memory, the kernel should pick an engine rather than the daemon.
  std::ofstream("/proc/self/oom_score_adj") << 500;
}

void Serve(const Settings& settings) {
  absl::StatusOr<std::unique_ptr<wire::Page>> page =
      wire::Page::Map(wire::kPageFd, settings.workers);
  CHECK_OK(page.status());
  shared_page = page->get();

  Engine engine{.settings = settings, .page = shared_page->header(), .slots = shared_page->slots()};
  if (py::bool_(CallPython("is_gil_enabled"))) engine.NoteGil();
  py::module_::import("gc")
      .attr("callbacks")
      .attr("append")(
          py::cpp_function([&engine](std::string_view phase, const py::handle& /*details*/) {
            engine.page.collecting = phase == "start" ? 1 : 0;
            SpanWriter::SetCollecting(phase == "start");
          }));
  InstallAbcCache();
  WorkerPool pool(engine);
  ModuleSharer sharer(engine.link);
  Watchdog watchdog(engine, pool, sharer);
  StartPythonThread("sharer", [&] { sharer.Run(); });
  StartPythonThread("watchdog", [&] { watchdog.Run(); });
  StartPythonThread("heartbeat", [&] { SendHeartbeats(engine); });

  const py::gil_scoped_release detached;
  internal::Report ready;
  CHECK_OK(google::protobuf::json::JsonStringToMessage(
      settings.environment, ready.mutable_ready()->mutable_environment()));
  engine.link.Send(std::move(ready));
  while (std::optional<internal::Orders> frame = engine.link.Receive()) {
    std::shared_ptr<const internal::Run> latest_run;
    for (internal::Order& order : *frame->mutable_orders()) HandleOrder(engine, order, latest_run);
    engine.dispatcher.ReportAfresh();
    watchdog.Wake();
  }
  Die();
}

}  // namespace treadle::engine
