// From exceptions to Failure messages.
#pragma once

#include <cstdint>
#include <optional>

#include "server/engine/core/python.h"
#include "treadle/v1/job.pb.h"

namespace treadle::engine {

class Job;

// The exception that is being handled, as Python's, whether it was thrown by Python or by C++.
py::object CurrentException();

struct FailedItem {
  uint64_t index = 0;
  py::object item;  // May be null.
};

// Never throws: it is what runs when all else has.
v1::Failure Describe(const Job& job, py::handle exception,
                     const std::optional<FailedItem>& failed_item = {});

// `failure` with the item attached, if that can be pickled.
v1::Failure WithItem(const Job& job, v1::Failure failure, py::handle item);

// What the job's own code raised.
struct UserError {
  py::object exception;
  bool timed_out = false;

  v1::Failure Describe(const Job& job, const std::optional<FailedItem>& failed_item = {}) const;
};

}  // namespace treadle::engine
