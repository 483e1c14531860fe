// How Python code waits, be it a fiber, a job's own function, or a thread that a job has started.
// await.cc is the host of routines/host.h.
#pragma once

#include <memory>

#include "server/engine/routines/host.h"

namespace treadle::engine::fibers {

class FiberGroup;

using routines::Await;

// That of the running code's job. A worker lends it its slot.
std::shared_ptr<FiberGroup> CurrentFiberGroup();

}  // namespace treadle::engine::fibers
