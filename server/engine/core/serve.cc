#include "server/engine/core/serve.h"

#include <fcntl.h>
#include <google/protobuf/json/json.h>
#include <pthread.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "absl/log/check.h"
#include "server/engine/core/bundle_changes.h"
#include "server/engine/core/call.h"
#include "server/engine/core/scratch_file.h"
#include "server/engine/core/stall_reporter.h"
#include "server/engine/core/watchdog.h"
#include "server/engine/core/worker.h"
#include "server/engine/core/worker_pool.h"
#include "server/posix/fd.h"
#include "server/wire/page.h"

namespace treadle::engine {
namespace {

// For the signal and fork handlers.
pid_t engine_pid = 0;
wire::Page* shared_page = nullptr;
// For the first task of each job.
void (*plan_job)(Job&) = nullptr;
// It ends when the main thread leaves Serve().
const concurrent::Context& HasLeft() {
  static const auto* const context = new concurrent::Context;
  return *context;
}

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
    ++engine.page.header().heartbeat;
    const py::gil_scoped_release detached;
    do {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    } while (engine.gil_enabled && ++engine.page.header().heartbeat != 0);
  }
}

void OpenJob(Job& job, Worker& worker) {
  // The daemon gives an engine jobs of only one bundle.
  if (!job.bundle().empty()) CallRunner("enter_bundle", job.bundle());
  job.NoteBundleState();
  job.JoinOtherMembers();
  job.spec().has_call() ? RunCall(job, worker) : plan_job(job);
}

// Has a process's main thread leave Serve(), unless what jobs have left behind could keep it from
// exiting.
void Exit(Engine& engine) {
  constexpr auto kTimeToLeave = std::chrono::seconds(1);
  if (engine.was_interrupted || engine.has_stray_threads) Die();
  if (!engine.is_process()) {
    // Its interpreter cannot be finalized, so it only saves what is buffered.
    const py::gil_scoped_acquire attached;
    if (!Steal(PyObject_CallMethod(python_runner.ptr(), "finish", nullptr))) PyErr_Print();
    Die();
  }
  engine.dispatcher.HandOn({});
  for (const std::shared_ptr<Job>& job : engine.jobs.Snapshot()) job->Interrupt();
  if (!HasLeft().Wait(concurrent::Clock::now() + kTimeToLeave)) Die();
}

void HandleOrder(Engine& engine, internal::Order& order,
                 std::shared_ptr<const internal::Run>& latest) {
  if (order.has_run()) {
    latest.reset(order.release_run());
    return Job::Open(engine, order.job(), latest, std::nullopt, OpenJob);
  }
  if (order.has_run_next()) {
    return Job::Open(engine, order.job(), latest, std::move(*order.mutable_run_next()), OpenJob);
  }
  if (order.has_exit()) return Exit(engine);
  if (order.has_credit()) return engine.credit.Add(order.credit());
  if (order.has_grant()) return engine.dispatcher.SetGrant(order.grant());
  const std::shared_ptr<Job> job = engine.jobs.Find(order.job());
  if (job != nullptr && order.has_recall()) job->Recall();
  if (job != nullptr && order.has_interrupt()) job->Interrupt();
}

// From now on, this process kills its own process group when the daemon ends.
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
    in_forked_child = true;
    std::exchange(shared_page, nullptr)->Disconnect();
    close(wire::kSocketFd);
  });
  // When the machine runs out of memory, the kernel should pick an engine rather than the daemon.
  std::ofstream("/proc/self/oom_score_adj") << 500;
}

const internal::EngineConfig& Config() {
  static const internal::EngineConfig* const kConfig = [] {
    const posix::Fd file(wire::kConfigFd);
    auto* config = new internal::EngineConfig;
    CHECK(config->ParseFromFileDescriptor(file.get())) << "only treadled can start an engine";
    return config;
  }();
  return *kConfig;
}

void DefineConfig(py::module_& module) {
  using Message = internal::EngineConfig;
  py::class_<Message>(module, "Config")
      .def_property_readonly("workers", &Message::workers)
      .def_property_readonly("blob_folder",
                             [](Message& it) { return DecodePath(it.blob_folder()); })
      .def_property_readonly("scratch_folder",
                             [](Message& it) { return DecodePath(it.scratch_folder()); })
      .def_property_readonly("local_socket", &Message::local_socket)
      .def_property_readonly("stop_grace_seconds", &Message::stop_grace_seconds)
      .def_property_readonly("runtime", &Message::runtime)
      .def_property_readonly("is_pool_worker", &Message::is_pool_worker)
      .def_property_readonly("registered_modules", [](Message& it) {
        py::list names;
        for (const std::string& name : it.registered_modules()) names.append(DecodePath(name));
        return names;
      });
  module.def("config", &Config, py::return_value_policy::reference);
}

}  // namespace

void DefineCore(py::module_& module) {
  DefineConfig(module);
  DefineScope(module);
  module.def("start", [] {
    BindToDaemon(Config().daemon_pid());
    PythonModule::ImportAll();
  });
  py::class_<ScratchFile>(module, "ScratchFile")
      .def(py::init([](const Scope& scope) { return std::make_unique<ScratchFile>(*scope.job); }))
      .def("append", &ScratchFile::Append)
      .def("read", &ScratchFile::Read)
      .def("remove", &ScratchFile::Remove)
      .def("path", [](const ScratchFile& it) { return DecodePath(it.path().native()); });

  module.def("await_socket", [](int socket, double seconds) {
    return Worker::Current() != nullptr && Worker::Current()->AwaitSocket(socket, seconds);
  });
  module.def("is_on_worker", [] { return Worker::Current() != nullptr; });
  module.attr("INTERRUPT_SIGNAL") = kInterruptSignal;
  module.def("finalize", [] {
    is_finalizing = true;
    // Before 3.14, Python ends a thread that attaches later, by unwinding its stack.
    std::set_terminate([] {
      HaltIfFinalizing();
      std::abort();
    });
    PassSafepoint();  // For a thread that was about to attach.
  });
  module.def("sleep", [](double seconds) {
    return Worker::Current() != nullptr && Worker::Current()->Sleep(seconds);
  });
  module.def("defer_interrupts", [](int change) {
    if (Worker::Current() != nullptr && !in_forked_child)
      Worker::Current()->DeferInterrupts(change);
  });
  module.def("extend_deadline", [](double seconds) {
    if (Worker::Current() != nullptr) Worker::Current()->ExtendDeadline(seconds);
  });
  module.def("watch_folder", &WatchFolder);
  module.def("take_folder_events", &TakeFolderEvents);
}

Engine& MakeEngine(py::object runner, CoroutineRunner& coroutines) {
  python_runner = runner.release();
  auto page = wire::Page::Map(wire::kPageFd, Config().workers());
  CHECK_OK(page.status());
  shared_page = page->release();
  Engine& engine = *new Engine{.config = Config(), .page = *shared_page, .coroutines = coroutines};
  // With one worker, the GIL holds up nobody.
  if (engine.is_process()) engine.gil_enabled = true;
  if (!engine.is_process() && IsGilEnabled()) engine.NoteGil();
  // It would count each of the many short collections that a Python with the GIL makes.
  if (engine.is_process()) return engine;
  const py::object callbacks = py::module_::import("gc").attr("callbacks");
  callbacks.attr("append")(py::cpp_function([&engine](std::string_view phase, py::handle /*info*/) {
    engine.page.header().collecting = phase == "start" ? 1 : 0;
    SpanWriter::SetCollecting(phase == "start");
  }));
  return engine;
}

void Serve(Engine& engine, const std::string& environment, void (*plan)(Job&),
           std::function<void()> on_tick) {
  plan_job = plan;
  // Their threads last as long as the process.
  auto* pool = new WorkerPool(engine);
  auto* watchdog = new Watchdog(engine, *pool, std::move(on_tick));
  auto* stalls = engine.is_process() ? new StallReporter(engine) : nullptr;
  ++engine.page.header().heartbeat;
  StartPythonThread("watchdog", [watchdog] { watchdog->Run(); });
  StartPythonThread("heartbeat", [&engine] { SendHeartbeats(engine); });

  const auto receive_orders = [&engine, environment, watchdog, stalls] {
    internal::Report ready;
    CHECK_OK(google::protobuf::json::JsonStringToMessage(
        environment, ready.mutable_ready()->mutable_environment()));
    engine.link.Send(std::move(ready));
    while (std::optional<internal::Orders> frame = engine.link.Receive()) {
      std::shared_ptr<const internal::Run> latest;
      for (internal::Order& order : *frame->mutable_orders()) HandleOrder(engine, order, latest);
      engine.dispatcher.ReportAfresh();
      watchdog->Wake();
      if (stalls != nullptr) stalls->Wake();
    }
    Die();
  };
  if (!engine.is_process()) {
    const py::gil_scoped_release detached;
    receive_orders();
  }
  std::thread(receive_orders).detach();
  DetachingWaiter waiter;
  const concurrent::Waiter::Scope scope(waiter);
  pool->RunFirstWorker();
  HasLeft().Cancel();
}

}  // namespace treadle::engine
