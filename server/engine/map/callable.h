// The function of a map or a MapReduce. Each worker has its own copy of it, as each process of a
// pool would: with all that it captures, and with a contextvars.Context in which the job's
// initializer has run. A task may move between workers, so it takes a copy anew for each turn.
//
//   const Callable::Use use(callable, worker);
//   use.function()(item);
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "server/engine/core/worker.h"

namespace treadle::engine {

// Any worker may use it.
class Callable {
 public:
  struct Copy {
    py::object function;
    py::object context;
  };

  // While it lives, this thread has the copy's context. It throws what loading or the initializer
  // raises.
  class Use {
   public:
    // `detached` is from Detach(), and serves in place of the worker's copy.
    Use(Callable& callable, Worker& worker, const std::optional<Copy>& detached = std::nullopt);

    const py::object& function() const { return copy_.function; }

   private:
    Copy copy_;
    std::optional<InContext> inside_;
  };

  Callable(const Job& job, const v1::Payload& payload, std::string_view what)
      : job_(job), payload_(payload), what_(what) {}

  // Takes away the worker's copy, for a task whose code goes on beside the worker's later tasks, as
  // a coroutine does.
  Copy Detach(const Worker& worker);
  // How many copies there may be beyond the workers', going by the memory that they would take.
  size_t SpareCopies() const;

 private:
  const Job& job_;
  const v1::Payload& payload_;
  const std::string_view what_;
  PythonMutex mutex_;
  absl::flat_hash_map<uint64_t, Copy> copies_ ABSL_GUARDED_BY(mutex_);  // By the worker's number.
};

}  // namespace treadle::engine
