#include "server/daemon/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "server/daemon/resources.h"
#include "server/daemon/variables.h"
#include "server/wire/launch.h"

namespace treadle::daemon {
namespace {

constexpr uint64_t kMinMemoryLimit = uint64_t{128} << 20;

// Leaves room for the daemon, and for what jobs can take between two checks.
uint64_t DefaultMemoryLimit() {
  constexpr uint64_t kDaemonBytes = uint64_t{64} << 20;
  const uint64_t memory = CgroupMemory().value_or(MachineMemory());
  return std::max(memory / 8 * 7, kMinMemoryLimit + kDaemonBytes) - kDaemonBytes;
}

class Parser {
 public:
  Parser() {
    app.set_version_flag("--version", "treadled " TREADLE_VERSION);
    app.failure_message([](const CLI::App*, const CLI::Error& error) {
      return "treadled: " + std::string(error.what()) + "\n";
    });
  }

  void Group(const std::string& name) { app.option_defaults()->group(name); }

  template <typename T>
  CLI::Option* Add(const std::string& flag, T& value, const std::string& type,
                   const std::string& help) {
    return WithVariable(app.add_option(flag, value, help)->type_name(type));
  }
  CLI::Option* Switch(const std::string& flag, bool& value, const std::string& help) {
    return WithVariable(app.add_flag(flag, value, help));
  }
  template <typename T>
  CLI::Option* Count(const std::string& flag, T& value, T most, const std::string& help) {
    return Add(flag, value, "N", help)
        ->check(CLI::Range(T{1}, most).description(""))
        ->capture_default_str();
  }
  CLI::Option* Seconds(const std::string& flag, double& value, double least,
                       const std::string& help) {
    return Add(flag, value, "SECONDS", help)
        ->check(CLI::Range(least, 1e10).description(""))
        ->capture_default_str();
  }
  CLI::Option* Size(const std::string& flag, uint64_t& value, const std::string& help) {
    return Add(flag, value, "SIZE", help)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
        ->default_str(value == 0               ? ""
                      : value % (1 << 30) != 0 ? std::to_string(value >> 20) + "M"
                                               : std::to_string(value >> 30) + "G");
  }

  void Parse(int argc, char** argv) {
    // This comes after --help, and before a missing --data-dir, of which it may be the cause.
    try {
      app.parse(argc, argv);
    } catch (const CLI::RequiredError&) {
      RefuseUnknownVariables();
      throw;
    }
    RefuseUnknownVariables();
    // CLI11 silently passes over a variable that fails its flag's check.
    for (const CLI::Option* option : app.get_options()) {
      const char* value = secure_getenv(option->get_envname().c_str());
      if (option->empty() && value != nullptr && *value != '\0') {
        throw CLI::ValidationError(
            option->get_envname(),
            "'" + std::string(value) + "' is no value for " + option->get_name());
      }
    }
  }

  CLI::App app{"Runs Python functions, maps and MapReduce jobs on free-threaded workers.",
               "treadled"};

 private:
  void RefuseUnknownVariables() const {
    std::vector<std::string> known;
    for (const CLI::Option* option : app.get_options()) known.push_back(option->get_envname());
    std::erase(known, "");
    if (const absl::Status status = CheckVariables(known); !status.ok()) {
      throw CLI::ValidationError(std::string(status.message()));
    }
  }

  static CLI::Option* WithVariable(CLI::Option* option) {
    return option->envname("TREADLE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(
                                            option->get_single_name(), {{"-", "_"}})));
  }
};

// Engines may change their folder. Links stay, since they are what makes a virtual environment.
std::string AsProgram(const std::string& path) {
  return path.find('/') == std::string::npos ? path : std::filesystem::absolute(path).native();
}

void AddRuntime(const std::string& text, Flags& flags) {
  const auto [name, python] =
      std::pair<std::string, std::string>(absl::StrSplit(text, absl::MaxSplits('=', 1)));
  const auto fits = [](char it) { return absl::ascii_isalnum(it) || absl::StrContains("._-", it); };
  if (name.empty() || python.empty() || !std::ranges::all_of(name, fits)) {
    throw CLI::ValidationError(
        "--runtime",
        "'" + text + "' is not NAME=PYTHON, with a name of letters, digits, '.', '_' and '-'");
  }
  if (name == wire::kThreadsRuntime || name == wire::kClientRuntime) {
    throw CLI::ValidationError("--runtime", "'" + name + "' is Treadle's own; choose another name");
  }
  if (!flags.runtimes.emplace(name, AsProgram(python)).second) {
    throw CLI::ValidationError("--runtime", "'" + name + "' is named twice");
  }
}

void Declare(Parser& parser, Flags& flags, std::vector<std::string>& runtimes) {
  parser.Add("--data-dir", flags.data_dir, "DIR", "Where jobs and results are kept.")->required();
  parser
      .Add("--listen", flags.listen, "unix:PATH|HOST:PORT",
           "Where to listen; may be repeated. DIR/treadle.sock is used unless another unix socket "
           "is named. Port 0 picks a free one.")
      ->allow_extra_args(false);
  parser.Add(
      "--http", flags.http, "HOST:PORT",
      "Where to serve the dashboard, /metrics, /trace.json and /healthz. By default nowhere.");
  parser.Count<size_t>("--workers", flags.workers, 4096,
                       "Worker slots, for all engines together. More than the usable cores helps "
                       "only jobs that wait.");
  parser.Add("--gil", flags.gil, "on|off", "With the GIL on, Python runs on one core at a time.")
      ->check(CLI::IsMember({"on", "off"}).description(""))
      ->capture_default_str();
  parser.Add("--log-level", flags.log_level, "LEVEL", "debug, info, warning, error or off.")
      ->check(CLI::IsMember({"debug", "info", "warning", "error", "off"}).description(""))
      ->capture_default_str();
  parser.Add("--owner-pid", flags.owner_pid, "PID", "Stop when this process ends.");

  parser.Group("Where jobs run");
  parser.Add("--python", flags.python, "PATH",
             "A free-threaded Python 3.14 to host the engine, so that jobs see its packages.");
  parser.Switch("--embedded", flags.embedded,
                "Host the engine in treadle-engine, which links libpython, rather than in the "
                "server's own python3.14t. Python code is then slower.");
  parser
      .Add("--runtime", runtimes, "NAME=PYTHON",
           "A CPython from 3.10 to 3.14, whose processes run the jobs that name it. May be "
           "repeated.")
      ->allow_extra_args(false)
      ->delimiter(',');
  parser
      .Add("--pool-output", flags.pool_output, "FD,FD",
           "For the daemon of one program's process pool. The processes of that program's Python "
           "get these descriptors as their standard output and error, and jobs keep no logs.")
      ->expected(2)
      ->delimiter(',');
  parser
      .Add("--pool-python", flags.pool_python, "WORD",
           "That program's Python, and then each of its options. One process of it starts with the "
           "daemon, and the threads start only for a job.")
      ->allow_extra_args(false);
  parser.Count<size_t>("--max-engines", flags.max_engines, 4096,
                       "How many bundles of code may have an engine, or processes, at once. Others "
                       "wait their turn.");
  CLI::Option* modules = parser
                             .Add("--register", flags.register_modules, "MODULE",
                                  "Offer this module's @treadle.task functions by name, with JSON "
                                  "data. May be repeated.")
                             ->allow_extra_args(false)
                             ->delimiter(',');
  CLI::Option* folders =
      parser
          .Add("--allow-files", flags.allow_files, "DIR",
               "A folder in which clients elsewhere may name files, with on_server=True. May be "
               "repeated.")
          ->check(CLI::Validator(CLI::ExistingDirectory).description(""))
          ->allow_extra_args(false)
          ->delimiter(',');
  parser
      .Switch("--registered-only", flags.registered_only,
              "Accept nothing else: no code, pickle or path of this host.")
      ->needs(modules)
      ->excludes(folders);
  parser.Seconds("--engine-idle", flags.engine_idle, 0,
                 "How long an engine without jobs is kept, with all that it has imported.");

  parser.Group("Access over TCP (whoever may submit a job may run any code)");
  parser.Add("--token-file", flags.token_file, "FILE",
             "The token that clients need; created if missing. By default DIR/token.");
  CLI::Option* cert = parser.Add("--tls-cert", flags.tls_cert, "FILE", "A PEM certificate chain.");
  cert->needs(parser.Add("--tls-key", flags.tls_key, "FILE", "Its PEM private key.")->needs(cert));
  parser
      .Add("--tls-generate", flags.tls_generate, "HOST,...",
           "If those two are missing, make a self-signed pair for these names and addresses. They "
           "then default to DIR/cert.pem and DIR/key.pem.")
      ->allow_extra_args(false)
      ->delimiter(',');
  parser.Add("--scrape-dir", flags.scrape_dir, "DIR",
             "Leave the HTTP key and the certificate there, for Prometheus. Any user who can reach "
             "it can read and cancel jobs.");
  parser.Switch("--allow-plaintext", flags.allow_plaintext,
                "Listen beyond loopback without TLS. Anyone on the path can then read the token.");

  parser.Group("Stopping work");
  parser.Seconds("--drain-grace", flags.drain_grace, 0,
                 "How long running jobs may go on after SIGTERM. The rest run after the restart.");
  parser.Seconds(
      "--stop-grace", flags.stop_grace, 0,
      "How long a cancelled or timed-out job has to stop before its engine is replaced.");
  parser.Seconds(
      "--bystander-grace", flags.bystander_grace, 0,
      "How long that engine's other jobs then have to finish, before they run again. "
      "Meanwhile the stuck job keeps its core. Also how long a worker process has to exit.");
  parser.Seconds("--heartbeat-timeout", flags.heartbeat_timeout, 1,
                 "How long an engine may be unable to run Python before it counts as crashed. Keep "
                 "it above your longest call into C.");

  parser.Group("Limits (sizes take K, M, G or T)");
  parser.Size("--memory-limit", flags.memory_limit,
              "For all engines together; an overrun counts as a crash. By default, most of what "
              "the machine, a container or a systemd unit allows; 0 for none.");
  parser.Size(
      "--recycle-size", flags.recycle_size,
      "An engine past this, or past half the memory limit, finishes its jobs and is replaced.");
  parser.Size(
      "--table-memory", flags.table_memory,
      "What an engine's MapReduce tables may take before they spill to disk. By default two "
      "fifths of the memory limit, and at most a quarter of the machine's memory.");
  parser.Seconds(
      "--checkpoint-interval", flags.checkpoint_interval, 0,
      "How often a MapReduce saves its tables, to resume from. 0 for only when it spills.");
  parser.Seconds("--lane-spin", flags.lane_spin, 0,
                 "How long each end of a lane spins before it sleeps, while there are cores to "
                 "spare. 0 saves CPU, and costs a wake-up for each task.");
  parser.Count<size_t>("--max-queued-jobs", flags.max_queued_jobs, 1'000'000'000,
                       "Unfinished jobs, of which each takes about 400 bytes of memory.");
  parser.Size("--max-input-size", flags.max_input_size, "What one job may upload.");
  parser.Size("--max-bundle-size", flags.max_bundle_size,
              "The modules and files that a job brings.");
  parser.Size("--max-store-size", flags.max_store_size,
              "For the whole data folder. Results that have been read make way as it fills.");
  parser.Seconds("--retention", flags.retention, 0,
                 "How long a finished job is kept, unless a named queue still holds it.");
  parser.Seconds("--min-retention", flags.min_retention, 0,
                 "How long a read result is kept in a full store, unless a job needs its room.");
  parser.Count<uint32_t>("--max-deliveries", flags.max_deliveries, 1'000'000,
                         "A result that comes back this often moves to the queue NAME.dead.");
  parser
      .Add("--max-spans", flags.max_spans, "N",
           "How much of the workers' activity is kept, at 56 bytes a span. 0 records none.")
      ->check(CLI::Range(0, 10'000'000).description(""))
      ->capture_default_str();

  // They have no variables, which would keep the daemon itself from ever starting.
  parser.Group("Instead of serving");
  CLI::Option* backup =
      parser.app
          .add_option("--backup", flags.backup,
                      "Copy the data folder to this new one, while its daemon runs or not.")
          ->type_name("FOLDER")
          ->check([](const std::string& path) { return path.empty() ? "it is empty" : ""; });
  parser.app
      .add_flag("--check-health", flags.check_health,
                "Exit with 0 if the data folder's daemon answers, and otherwise with 1.")
      ->excludes(backup);
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags{.workers = UsableCores(), .memory_limit = DefaultMemoryLimit()};
  Parser parser;
  std::vector<std::string> runtimes;
  Declare(parser, flags, runtimes);
  try {
    parser.Parse(argc, argv);
    for (const std::string& runtime : runtimes) AddRuntime(runtime, flags);
    if (flags.memory_limit != 0 && flags.memory_limit < kMinMemoryLimit) {
      throw CLI::ValidationError("--memory-limit", "an engine needs at least 128M");
    }
  } catch (const CLI::ParseError& error) {
    return parser.app.exit(error) == 0 ? 0 : 2;
  }
  flags.python = AsProgram(flags.python);
  if (flags.token_file.empty()) flags.token_file = flags.data_dir / "token";
  if (flags.tls_cert.empty() && !flags.tls_generate.empty()) {
    flags.tls_cert = flags.data_dir / "cert.pem";
    flags.tls_key = flags.data_dir / "key.pem";
  }
  if (flags.table_memory == 0) {
    const uint64_t limit = flags.memory_limit != 0 ? flags.memory_limit : UINT64_MAX;
    flags.table_memory = std::min(limit / 5 * 2, MachineMemory() / 4);
  }
  if (flags.memory_limit != 0)
    flags.recycle_size = std::min(flags.recycle_size, flags.memory_limit / 2);
  if (std::ranges::none_of(flags.listen, [](const auto& it) { return it.starts_with("unix:"); })) {
    flags.listen.push_back("unix:" + (flags.data_dir / "treadle.sock").native());
  }
  return flags;
}

}  // namespace treadle::daemon
