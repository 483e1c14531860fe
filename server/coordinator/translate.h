// Between the API's messages and the scheduler's plain types.
#pragma once

#include <optional>

#include "server/scheduler/events.h"
#include "server/store/reader.h"
#include "server/supervisor/events.h"
#include "treadle/v1/job.pb.h"

namespace treadle::coordinator {

scheduler::Admitted ToAdmitted(const store::Unfinished& job);
scheduler::Ended ToEnded(const scheduler::Attempt& attempt, const internal::Ended& ended);
scheduler::EngineDied ToEngineDied(scheduler::EngineId engine, const supervisor::Exit& exit);

v1::JobState StateOf(const scheduler::Verdict& verdict);
// None for a success.
std::optional<v1::Failure> FailureOf(const scheduler::Verdict& verdict);

}  // namespace treadle::coordinator
