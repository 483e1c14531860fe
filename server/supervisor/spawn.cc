#include "server/supervisor/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <random>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/wire/launch.h"

namespace treadle::supervisor {
namespace {

// The daemon's own environment, without its settings, among which may be a token.
std::vector<std::string> Environment(const Launch& launch) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (variable.starts_with("TREADLE_") || variable.starts_with("PYTHON_GIL=") ||
        variable.starts_with("PYTHONHOME=") || variable.starts_with("NOTIFY_SOCKET=")) {
      continue;
    }
    // Dask sets it for its workers. With it, malloc maps and unmaps each large array anew.
    if (variable.starts_with("MALLOC_TRIM_THRESHOLD_=")) continue;
    variables.emplace_back(variable);
  }
  if (launch.gil) variables.emplace_back("PYTHON_GIL=1");
  // Every core already has a worker, so a pool in each would only fight over them.
  // OpenBLAS, MKL and BLIS all follow this variable unless their own is set.
  if (secure_getenv("OMP_NUM_THREADS") == nullptr) variables.emplace_back("OMP_NUM_THREADS=1");
  for (const char* name :
       {"NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"}) {
    // Each process would have such a pool, whereas the threads share one.
    if (!launch.config.runtime().empty() && secure_getenv(name) == nullptr) {
      variables.push_back(absl::StrCat(name, "=1"));
    }
  }
  // The processes that share a job must agree on hash(), and on the order of a set.
  static const uint32_t kHashSeed = std::max(std::random_device{}(), 1U);
  if (!launch.config.runtime().empty() && secure_getenv("PYTHONHASHSEED") == nullptr) {
    variables.push_back(absl::StrCat("PYTHONHASHSEED=", kHashSeed));
  }
  return variables;
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

constexpr std::string_view kZero("\0", 1);

std::string RuntimeOf(const v1::ClientPython& python) {
  std::vector<std::string> command{python.executable()};
  command.insert(command.end(), python.flags().begin(), python.flags().end());
  return RuntimeOf(command);
}

std::string RuntimeOf(const std::vector<std::string>& command) {
  return absl::StrCat(kZero, absl::StrJoin(command, kZero));
}

bool IsClientsRuntime(std::string_view runtime) { return runtime.starts_with(kZero); }

std::vector<std::string> CommandOf(std::string_view runtime) {
  return absl::StrSplit(runtime.substr(kZero.size()), kZero.front());
}

absl::StatusOr<Spawned> Spawn(const Launch& launch) {
  std::array<int, 2> ends{};
  Spawned spawned;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return posix::LastError("socketpair");
  }
  spawned.socket = posix::Fd(ends[0]);
  const posix::Fd socket(ends[1]);
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return posix::LastError("pipe");
  spawned.output = posix::Fd(ends[0]);
  const posix::Fd output(ends[1]);
  fcntl(spawned.output.get(), F_SETFL, O_NONBLOCK);
  spawned.page = posix::Fd(memfd_create("treadle-page", MFD_CLOEXEC));
  spawned.crash_output = posix::Fd(memfd_create("treadle-crash-output", MFD_CLOEXEC));

  const posix::Fd config(memfd_create("treadle-config", MFD_CLOEXEC));
  if (!launch.config.SerializeToFileDescriptor(config.get()) ||
      lseek(config.get(), 0, SEEK_SET) != 0) {
    return posix::LastError("memfd");
  }

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };

  const std::vector standard = launch.output.empty() ? std::vector(2, output.get()) : launch.output;
  // By way of high numbers, so that no descriptor is overwritten before it is copied.
  std::vector<posix::Fd> copies;
  for (const auto& [from, to] : {std::pair(standard[0], STDOUT_FILENO),
                                 {standard[1], STDERR_FILENO},
                                 {socket.get(), wire::kSocketFd},
                                 {spawned.page.get(), wire::kPageFd},
                                 {spawned.crash_output.get(), wire::kCrashOutputFd},
                                 {config.get(), wire::kConfigFd}}) {
    const posix::Fd& copy = copies.emplace_back(fcntl(from, F_DUPFD_CLOEXEC, wire::kConfigFd + 1));
    if (!copy.valid()) return posix::LastError("dup");
    posix_spawn_file_actions_adddup2(&actions, copy.get(), to);
  }
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&actions, wire::kConfigFd + 1);

  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  std::vector<std::string> arguments = launch.command;
  std::vector<std::string> environment = Environment(launch);
  if (const int error = posix_spawnp(&spawned.pid, arguments[0].c_str(), &actions, &attributes,
                                     Pointers(arguments).data(), Pointers(environment).data())) {
    return absl::ErrnoToStatus(error, arguments[0]);
  }
  spawned.exited = posix::WatchProcess(spawned.pid);
  if (!spawned.exited.valid()) {
    absl::Status error = posix::LastError("pidfd_open");
    kill(spawned.pid, SIGKILL);
    waitpid(spawned.pid, nullptr, 0);
    return error;
  }
  return spawned;
}

}  // namespace treadle::supervisor
