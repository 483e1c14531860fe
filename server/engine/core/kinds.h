// The first task of each kind of job. It does the job, or lays out the stages that will.
#pragma once

#include "server/engine/core/job.h"
#include "server/engine/core/worker.h"

namespace treadle::engine {

void RunCall(Job& job, Worker& worker);
void PlanMap(Job& job);
void OpenLane(Job& job);
void PlanMapReduce(Job& job);

}  // namespace treadle::engine
