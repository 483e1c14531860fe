// Between the API's messages and the scheduler's plain types.
#pragma once

#include <optional>

#include "server/scheduler/events.h"
#include "server/store/reader.h"
#include "server/supervisor/events.h"
#include "treadle/v1/job.pb.h"

namespace treadle::coordinator {

scheduler::Admitted ToAdmitted(scheduler::JobId job, const store::JobDefinition& definition,
                               const scheduler::Record& record = {});
scheduler::Ended ToEnded(const scheduler::Attempt& attempt, const internal::Ended& ended);
scheduler::EngineDied ToEngineDied(scheduler::EngineId engine, const supervisor::Exit& exit);

v1::JobState StateOf(const scheduler::Outcome& outcome);
// None for a success.
std::optional<v1::Failure> FailureOf(const scheduler::Outcome& outcome);
// For a job whose rows cannot be read.
v1::Failure FailureFromDamage(const absl::Status& error);

}  // namespace treadle::coordinator
