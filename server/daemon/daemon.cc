#include "server/daemon/daemon.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <iostream>
#include <random>
#include <ranges>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/api/local_server.h"
#include "server/api/registered.h"
#include "server/api/server.h"
#include "server/daemon/announce.h"
#include "server/daemon/flags.h"
#include "server/daemon/resources.h"
#include "server/daemon/stop_signals.h"
#include "server/store/backup.h"
#include "server/store/result_syncer.h"
#include "server/web/server.h"
#include "server/wire/errors.h"
#include "server/wire/launch.h"

namespace treadle::daemon {
namespace {

using LaunchMap = std::map<std::string, supervisor::Launch>;

std::filesystem::path Prefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

// Python's own executable has the interpreter linked in, which makes it faster than the library.
std::vector<std::string> EngineCommand(const Flags& flags) {
  if (flags.embedded) return {Prefix() / "bin" / "treadle-engine"};
  std::error_code ignored;  // Starting it will say.
  return {weakly_canonical(Prefix() / "bin" / "python3.14t", ignored), "-s",
          Prefix() / "lib" / "treadle"};
}

// `python` is empty for a client's, which is not known yet.
supervisor::Launch ProcessLaunch(internal::EngineConfig config, const std::string& runtime,
                                 const std::string& python) {
  // Each process gets its share of what the threads have together.
  config.set_table_bytes(config.table_bytes() / config.workers());
  config.set_memory_limit(config.memory_limit() / config.workers());
  config.set_workers(1);
  config.set_runtime(runtime);
  supervisor::Launch launch{.command = {Prefix() / "lib" / "treadle", wire::kProcessFlag},
                            .config = std::move(config)};
  if (!python.empty()) launch.command.insert(launch.command.begin(), python);
  return launch;
}

LaunchMap Launches(const Flags& flags, store::Store& store, const std::string& local_socket) {
  supervisor::Launch standard{.command = EngineCommand(flags)};
  internal::EngineConfig& config = standard.config;
  config.set_workers(flags.workers);
  config.set_cores(UsableCores());
  config.set_blob_folder(store.blobs().folder().native());
  config.set_scratch_folder(store.scratch_folder().native());
  config.set_local_socket(local_socket);
  config.set_table_bytes(flags.table_memory);
  config.set_memory_limit(flags.memory_limit);
  config.set_checkpoint_seconds(flags.checkpoint_interval);
  config.set_spin_seconds(flags.lane_spin);
  config.set_max_input_bytes(flags.max_input_size);
  config.set_stop_grace_seconds(flags.stop_grace);
  LaunchMap launches;
  for (const auto& [name, python] : flags.runtimes) {
    launches[name] = ProcessLaunch(config, name, python);
  }
  supervisor::Launch& clients = launches[wire::kClientRuntime] =
      ProcessLaunch(config, wire::kClientRuntime, "");
  clients.output = flags.pool_output;
  clients.config.set_is_pool_worker(!flags.pool_output.empty());
  supervisor::Launch& own = launches[""] = standard;
  own.gil = flags.gil == "on";
  if (!flags.python.empty()) own.command = {flags.python, Prefix() / "lib" / "treadle"};
  for (const std::string& name : flags.register_modules) {
    launches.try_emplace(wire::kRegisteredRuntime, own)
        .first->second.config.add_registered_modules(name);
  }
  return launches;
}

absl::Status ExplainLaunch(const Flags& flags, const coordinator::Runtimes::Failure& failure) {
  std::string what = flags.python.empty() ? "the engine" : "--python " + flags.python;
  if (failure.runtime == wire::kRegisteredRuntime) {
    what = "--register " + absl::StrJoin(flags.register_modules, ",");
  } else if (!failure.runtime.empty()) {
    what = absl::StrCat("--runtime ", failure.runtime, "=", flags.runtimes.at(failure.runtime));
  }
  return absl::FailedPreconditionError(absl::StrCat(what, " cannot run jobs: ", failure.cause));
}

supervisor::Supervisor::Options SupervisorOptions(const Flags& flags, const LaunchMap& launches) {
  return {.launches = launches,
          .memory_limit = flags.memory_limit,
          .recycle_size = flags.recycle_size,
          .stop_grace_seconds = flags.stop_grace,
          .heartbeat_timeout_seconds = flags.heartbeat_timeout,
          .exit_seconds = flags.bystander_grace};
}

coordinator::Coordinator::Options CoordinatorOptions(const Flags& flags,
                                                     const LaunchMap& launches) {
  auto runtimes = std::views::keys(launches) | std::views::filter([](const std::string& it) {
                    return it != wire::kClientRuntime;
                  });
  return {
      .scheduler = {.workers = flags.workers,
                    .runtimes = {runtimes.begin(), runtimes.end()},
                    .first_runtime =
                        flags.pool_python.empty() ? "" : supervisor::RuntimeOf(flags.pool_python),
                    .only_runtime = flags.registered_only
                                        ? std::optional<std::string>(wire::kRegisteredRuntime)
                                        : std::nullopt,
                    .max_engines = flags.max_engines,
                    .engine_idle = concurrent::Seconds(flags.engine_idle),
                    .stop_grace = concurrent::Seconds(flags.stop_grace),
                    .bystander_grace = concurrent::Seconds(flags.bystander_grace),
                    .seed = std::random_device{}()},
      .retention = {.max_age_seconds = flags.retention, .min_age_seconds = flags.min_retention},
      .max_store_bytes = flags.max_store_size,
      .max_unfinished_jobs = flags.max_queued_jobs,
      .max_deliveries = flags.max_deliveries};
}

v1::GetServerInfoResponse Describe(const Flags& flags,
                                   const std::vector<v1::Environment>& environments) {
  v1::GetServerInfoResponse info;
  info.set_version(TREADLE_VERSION);
  info.set_python_version(environments.front().python_version());
  info.set_workers(flags.workers);
  info.set_max_input_bytes(flags.max_input_size);
  info.set_gil(flags.gil == "on");
  info.set_max_spans(flags.max_spans);
  info.mutable_environments()->Assign(environments.begin(), environments.end());
  info.set_max_bundle_bytes(flags.max_bundle_size);
  for (const v1::Environment& each : environments)
    info.mutable_functions()->MergeFrom(each.functions());
  info.set_registered_only(flags.registered_only);
  info.set_memory_limit_bytes(flags.memory_limit);
  info.set_max_store_bytes(flags.max_store_size);
  for (const auto& folder : flags.allow_files) info.add_file_folders(canonical(folder).native());
  if (!flags.registered_only) info.set_lane_folder((Prefix() / "lib" / "treadle-lane").native());
  return info;
}

supervisor::AdoptBlobs AdopterFor(store::Blobs& blobs) {
  return [syncer = std::make_shared<store::ResultSyncer>(blobs)](auto frames) {
    return syncer->Adopt(frames);
  };
}

absl::Status Serve(const Flags& flags, store::FileSystem& files) {
  StopSignals::Block();
  ABSL_ASSIGN_OR_RETURN(const auto store,
                        store::Store::Open(flags.data_dir, files, flags.max_store_size));
  ABSL_ASSIGN_OR_RETURN(api::Listeners listeners,
                        api::Listeners::Prepare({.addresses = flags.listen,
                                                 .http = flags.http,
                                                 .token_file = flags.token_file,
                                                 .tls_cert = flags.tls_cert,
                                                 .tls_key = flags.tls_key,
                                                 .tls_hosts = flags.tls_generate,
                                                 .allow_plaintext = flags.allow_plaintext}));
  if (!flags.scrape_dir.empty()) {
    ABSL_RETURN_IF_ERROR(WriteScrapeFiles(flags.scrape_dir, listeners));
  }
  const bool has_token = listeners.token.has_value();

  ABSL_ASSIGN_OR_RETURN(api::LocalSocket local_socket, api::LocalSocket::Open());
  const LaunchMap launches = Launches(flags, *store, local_socket.name);
  activity::Recorder recorder(flags.workers, flags.max_spans);
  activity::JobStats stats(recorder.start());
  supervisor::Supervisor supervisor(
      SupervisorOptions(flags, launches), [&] { return AdopterFor(store->blobs()); }, recorder);
  coordinator::Coordinator coordinator(CoordinatorOptions(flags, launches), *store, supervisor,
                                       stats);
  const StopSignals signals(flags.owner_pid, [&](bool first) {
    const double grace = first ? flags.drain_grace : 0;
    spdlog::info("stopping; running jobs have {} s", grace);
    coordinator.Stop(grace);
  });

  const absl::Status started = coordinator.Start();
  if (wire::IsStopping(started)) return absl::OkStatus();
  if (const auto failure = coordinator.runtimes().failure()) return ExplainLaunch(flags, *failure);
  ABSL_RETURN_IF_ERROR(started);

  const v1::GetServerInfoResponse info = Describe(flags, coordinator.runtimes().Latest());
  api::Backend backend{*store, coordinator, recorder, stats, info};
  std::unique_ptr<web::Server> dashboard;
  if (listeners.http) {
    ABSL_ASSIGN_OR_RETURN(dashboard, web::Server::Start(listeners, backend));
  }
  ABSL_ASSIGN_OR_RETURN(const auto server, api::Server::Start(std::move(listeners),
                                                              std::move(local_socket.fd), backend));
  spdlog::info("treadled {}: {} workers on Python {}, GIL {}", info.version(), info.workers(),
               info.python_version(), flags.gil);
  if (flags.memory_limit != 0) spdlog::info("engines may take {} MiB", flags.memory_limit >> 20);
  if (has_token) spdlog::info("TCP clients need the token in {}", flags.token_file.native());
  AnnounceReady(dashboard ? dashboard->link() : "", server->addresses());
  coordinator.Serve();
  return absl::OkStatus();
}

absl::Status CheckHealth(const Flags& flags) {
  const auto socket =
      std::ranges::find_if(flags.listen, [](const auto& it) { return it.starts_with("unix:"); });
  ABSL_ASSIGN_OR_RETURN(const api::Address address, api::Address::Parse(*socket));
  return api::CheckHealth(address);
}

absl::Status MakeBackup(const Flags& flags, store::FileSystem& files) {
  StopSignals::Block();  // So that it can remove what it has copied.
  return store::BackUp(flags.data_dir, flags.backup, files, StopSignals::ArePending);
}

}  // namespace

int Main(int argc, char** argv, store::FileSystem& files) {
  const std::variant<Flags, int> parsed = ParseFlags(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  const auto& flags = std::get<Flags>(parsed);

  api::KeepOpenSslAtExit();
  // A closed pipe and a file past its size limit are errors to report, not reasons to die.
  for (const int ignored : {SIGPIPE, SIGXFSZ}) std::ignore = std::signal(ignored, SIG_IGN);
  // Each client takes a descriptor, and the usual soft limit is 1,024.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 65536));
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  spdlog::set_default_logger(spdlog::stderr_color_mt("treadled"));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
  spdlog::set_level(spdlog::level::from_str(flags.log_level));
  // gRPC's own log, which repeats what we report in our words.
  absl::InitializeLog();
  absl::SetStderrThreshold(flags.log_level == "debug" ? absl::LogSeverityAtLeast::kInfo
                                                      : absl::LogSeverityAtLeast::kFatal);

  const absl::Status status = flags.check_health     ? CheckHealth(flags)
                              : flags.backup.empty() ? Serve(flags, files)
                                                     : MakeBackup(flags, files);
  if (!status.ok()) std::cerr << "treadled: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace treadle::daemon
