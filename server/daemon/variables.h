// Finds a TREADLE_ environment variable that would otherwise be ignored in silence.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace treadle::daemon {

// Refuses one that is neither among `known`, nor the client's, nor set by Kubernetes.
absl::Status CheckVariables(std::vector<std::string> known);

}  // namespace treadle::daemon
