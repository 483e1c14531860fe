// The one way in which a worker runs user code: a call, an item, a lane's task, an initializer or a
// reducer. Only meanwhile can it be interrupted, and is a crash blamed on its item.
//
//   if (const auto error = Invoke(worker, ItemTry{.item = 7}, [&] { value = function(item); })) ...
#pragma once

#include <optional>

#include "server/engine/core/failures.h"
#include "server/engine/core/worker.h"

namespace treadle::engine {

// Returns what `code` raises in Python. C++'s own exceptions pass through.
template <typename Code>
[[nodiscard]] std::optional<UserError> CatchUserError(const Worker& worker, const Code& code) {
  try {
    code();
    return std::nullopt;
  } catch (const py::error_already_set& error) {
    if (in_forked_child) throw;  // It decides the child's exit status.
    return UserError{.exception = ValueOf(error), .timed_out = worker.interrupted()};
  }
}

// `item` is none for code that belongs to no item, which then has no timeout.
template <typename Code>
[[nodiscard]] std::optional<UserError> Invoke(Worker& worker, std::optional<ItemTry> item,
                                              const Code& code) {
  return CatchUserError(worker, [&] {
    const Worker::UserCode running(worker, item);
    code();
  });
}

// For code whose failure is the whole job's.
template <typename Code>
void InvokeOrThrow(Worker& worker, const Code& code) {
  if (const auto error = Invoke(worker, std::nullopt, code)) Raise(error->exception);
}

}  // namespace treadle::engine
