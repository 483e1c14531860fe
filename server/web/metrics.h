#pragma once

#include <string>

#include "server/api/backend.h"

namespace treadle::web {

// In Prometheus's text format. No label holds users' text, so the number of series is fixed.
std::string RenderMetrics(api::Backend& backend);

}  // namespace treadle::web
