// Runs the coroutine that a call or an item has given, on a fiber, so that its waits hold no
// worker.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "server/engine/core/failures.h"
#include "server/engine/core/worker.h"

namespace treadle::engine {

inline bool IsCoroutine(py::handle value) { return PyCoro_CheckExact(value.ptr()) != 0; }

struct Outcome {
  py::object value;
  std::optional<UserError> error;
};

// The coroutine keeps the worker's scope, so the task must end with this turn. Once the coroutine
// has ended, `then` makes a step of its outcome, which goes on as a new task.
void AwaitCoroutine(Worker& worker, py::object coroutine, uint64_t item,
                    std::function<TaskBody(Outcome)> then);

// For a task that cannot end meanwhile: `value`; or if that is a coroutine, what it gives. The
// worker's slot is free while it waits.
py::object AwaitHere(py::object value);

}  // namespace treadle::engine
