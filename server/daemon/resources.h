// What this process may use of the machine, in a container or a systemd unit as well as outside.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace treadle::daemon {

// The cores that it may run on, less what a cgroup's quota withholds.
size_t UsableCores();
uint64_t MachineMemory();
// The tightest memory limit of its cgroups, in bytes, if that is below the machine's memory.
std::optional<uint64_t> CgroupMemory();

}  // namespace treadle::daemon
