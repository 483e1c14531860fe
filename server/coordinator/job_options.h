// All that the daemon knows of v1::JobOptions: which values are valid, and what they mean to the
// scheduler. The options are stored, and sent to the engine, as one message. So a new option needs
// only its field, and a line in each of these two functions.
#pragma once

#include "absl/status/status.h"
#include "server/scheduler/job.h"
#include "server/store/reader.h"

namespace treadle::coordinator {

// The queue and the runtime are checked where the submission is.
absl::Status CheckOptions(const v1::JobSpec& spec);
scheduler::Policy PolicyOf(const store::JobDefinition& job);

}  // namespace treadle::coordinator
