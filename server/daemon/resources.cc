#include "server/daemon/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace treadle::daemon {
namespace {

namespace fs = std::filesystem;

// The folders of the cgroups that hold this process, at any depth, in version 2 and in version 1's
// `controller`. Some do not exist: a container may see its own cgroup as the root.
std::vector<fs::path> Cgroups(std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    const std::string& controllers = fields.at(1);
    if (!controllers.empty() && !absl::StrContains(absl::StrCat(",", controllers, ","),
                                                   absl::StrCat(",", controller, ","))) {
      continue;
    }
    folders.push_back(fs::path("/sys/fs/cgroup") / controllers);
    for (const fs::path& part : fs::path(fields.at(2)).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

}  // namespace

size_t UsableCores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  for (const fs::path& cgroup : Cgroups("cpu")) {
    // No quota is "max" in version 2, and -1 in version 1.
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(cgroup / "cpu.max") >> quota >> period;
    std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, (quota + period - 1) / period);
  }
  return cores;
}

uint64_t MachineMemory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

std::optional<uint64_t> CgroupMemory() {
  const uint64_t machine = MachineMemory();
  uint64_t least = machine;
  for (const fs::path& cgroup : Cgroups("memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(cgroup / name) >> limit) least = std::min(least, limit);
    }
  }
  return least < machine ? std::optional(least) : std::nullopt;
}

}  // namespace treadle::daemon
