// A map whose items are an executor's tasks. An ordinary map task may sit on values and
// unstarted items while it runs a slow one; but here the slow one may be waiting for those.
#pragma once

#include <memory>

#include "server/engine/core/payloads.h"
#include "server/engine/map/map_stage.h"

namespace treadle::engine {

// Map tasks claim items one by one, and each value is sent within a millisecond, or at worst at the
// watchdog's next visit. A value that cannot be encoded fails the whole job.
MapStage::Plan PlanEagerly(Job& job, std::shared_ptr<Source> source,
                           std::shared_ptr<Callable> function);

}  // namespace treadle::engine
