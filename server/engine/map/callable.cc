#include "server/engine/map/callable.h"

#include <algorithm>

#include "server/engine/core/invoke.h"
#include "server/engine/core/payloads.h"

namespace treadle::engine {
namespace {

constexpr uint64_t kSpareCopiesBytes = uint64_t{1} << 30;

}  // namespace

Callable::Use::Use(Callable& callable, Worker& worker, const std::optional<Copy>& detached) {
  if (detached) {
    // The task's next turn may begin before this one has left the context.
    copy_ = {.function = detached->function,
             .context = Own(PyContext_Copy(detached->context.ptr()))};
  } else if (const MutexLock lock(callable.mutex_); callable.copies_.contains(worker.number())) {
    copy_ = callable.copies_.at(worker.number());
  }
  copy_.context = ContextFor(CurrentScope(), copy_.context ? copy_.context : py::none());
  inside_.emplace(copy_.context);
  EnterProcessState(worker.engine());
  if (copy_.function) return;

  const SpanWriter::ScopedPhase loading(v1::PHASE_LOAD);
  const py::object loaded =
      CallRunner("load_worker_copy", Fetch(callable.job_, callable.payload_, callable.what_));
  InvokeOrThrow(worker, [&] { copy_.function = CallRunner("prepare", loaded); });
  const MutexLock lock(callable.mutex_);
  callable.copies_.emplace(worker.number(), copy_);
}

Callable::Copy Callable::Detach(const Worker& worker) {
  const MutexLock lock(mutex_);
  return std::move(copies_.extract(worker.number()).mapped());
}

size_t Callable::SpareCopies() const {
  return kSpareCopiesBytes / std::max<uint64_t>(SizeOf(payload_), 1);
}

}  // namespace treadle::engine
