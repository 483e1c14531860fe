#include "server/engine/core/coroutine.h"
#include "server/engine/core/failures.h"
#include "server/engine/core/kinds.h"
#include "server/engine/core/payloads.h"

namespace treadle::engine {
namespace {

// Runs what the code has left for its end. That may turn a value into a failure.
void Finish(Job& job, const Worker& worker, Outcome& outcome) {
  try {
    if (!job.context().Done()) job.resources().Finish();
  } catch (const py::error_already_set& error) {
    if (!outcome.error) outcome.error = {error.value(), /*timed_out=*/worker.interrupted()};
  }
}

void Report(Job& job, const Outcome& outcome) {
  if (outcome.error) {
    if (job.context().Done()) return;
    return job.Fail(outcome.error->Describe(job), outcome.error->IsRetryable(job));
  }
  SpanWriter::SetPhase(v1::PHASE_ENCODE);
  SendBatch(job, 0, 1, Store(job, job.codec(), Encode(outcome.value)));
}

TaskBody ReportLater(Job& job, Outcome awaited) {
  return [&job, outcome = std::move(awaited)](Worker& worker) mutable {
    if (const Worker::UserCode running(worker); true) Finish(job, worker, outcome);
    Report(job, outcome);
    return Turn::Done();
  };
}

}  // namespace

void RunCall(Job& job, Worker& worker) {
  const v1::Call& call = job.spec().call();
  const auto [args, kwargs] =
      CallRunner("load_arguments",
                 Fetch(job, call.arguments(), "the arguments", job.series_arguments()))
          .cast<std::pair<py::tuple, py::dict>>();
  const py::object loaded =
      CallRunner("load_function", Fetch(job, call.function(), "the function"));
  SpanWriter::SetPhase(v1::PHASE_MAP);
  Outcome outcome;
  {
    const Worker::UserCode running(worker, /*item=*/0, /*earlier_tries=*/0);
    try {
      const py::object function = CallRunner("prepare", loaded);
      outcome.value = Own(PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr()));
    } catch (const py::error_already_set& error) {
      if (Worker::InForkedChild()) throw;
      outcome.error = {error.value(), /*timed_out=*/worker.interrupted()};
    }
    if (outcome.error || !IsCoroutine(outcome.value)) Finish(job, worker, outcome);
  }
  if (outcome.error || !IsCoroutine(outcome.value)) return Report(job, outcome);
  AwaitCoroutine(worker, std::move(outcome.value), /*item=*/0,
                 [&job](Outcome awaited) { return ReportLater(job, std::move(awaited)); });
}

}  // namespace treadle::engine
