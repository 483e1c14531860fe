#include "server/engine/core/coroutine.h"

#include "server/engine/core/worker.h"

namespace treadle::engine {

PendingCoroutine::PendingCoroutine(py::object coroutine, uint64_t item,
                                   std::function<TaskBody(Outcome)> then)
    : coroutine_(std::move(coroutine)),
      item_(item),
      then_(std::move(then)),
      resume_(scope_.job->Hold()) {
  if (scope_.has_items) scope_.index = static_cast<int64_t>(item);
}

concurrent::Context PendingCoroutine::Begin() {
  if (const double seconds = scope_.job->options().item_timeout_seconds(); seconds > 0) {
    deadline_ = concurrent::Clock::now() + concurrent::Seconds(seconds);
  }
  return scope_.job->context().WithDeadline(deadline_);
}

void PendingCoroutine::NoteWaiting() {
  if (then_ != nullptr) scope_.job->NoteAwaiting();
}

void PendingCoroutine::Finish(py::object value, const py::object& error) {
  Outcome outcome{.value = std::move(value)};
  if (error) outcome.error = {error, /*timed_out=*/concurrent::Clock::now() >= deadline_};
  // Or Python would warn of one that has never been awaited.
  Py_XDECREF(PyObject_CallMethod(coroutine_.ptr(), "close", nullptr));
  PyErr_Clear();
  ++scope_.returns;
  // Letting go may run finalizers, which may wait; and the scope may be gone by then.
  const auto then = std::exchange(then_, nullptr);
  coroutine_ = variables_ = {};
  resume_(then(std::move(outcome)));
}

void AwaitCoroutine(py::object coroutine, uint64_t item, std::function<TaskBody(Outcome)> then) {
  Worker::Current()->engine().coroutines.Start(
      std::make_unique<PendingCoroutine>(std::move(coroutine), item, std::move(then)));
}

py::object AwaitHere(py::object value) {
  if (!IsCoroutine(value)) return value;
  return Worker::Current()->engine().coroutines.Await(value);
}

}  // namespace treadle::engine
