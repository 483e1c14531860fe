#include "server/engine/core/call.h"

#include "server/engine/core/coroutine.h"
#include "server/engine/core/invoke.h"
#include "server/engine/core/payloads.h"

namespace treadle::engine {
namespace {

// Runs what the code has left for its end.
void FinishResources(Job& job) {
  if (!job.context().Done()) job.resources().Finish();
}

// An error `at_end` turns a value into a failure.
void ReportCall(Job& job, const Outcome& outcome, const std::optional<UserError>& at_end) {
  if (const std::optional<UserError>& error = outcome.error ? outcome.error : at_end) {
    if (!job.context().Done()) job.retry_policy().FailCall(*error);
    return;
  }
  SpanWriter::SetPhase(v1::PHASE_ENCODE);
  SendBatch(job, 0, 1, Store(job, job.codec(), Encode(outcome.value)));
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
  const auto has_ended = [&outcome] { return outcome.error || !IsCoroutine(outcome.value); };
  const std::optional<UserError> at_end = Invoke(worker, ItemTry{}, [&] {
    outcome.error = CatchUserError(worker, [&] {
      const py::object function = CallRunner("prepare", loaded);
      outcome.value = Own(PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr()));
    });
    if (has_ended()) FinishResources(job);
  });
  if (has_ended()) return ReportCall(job, outcome, at_end);
  AwaitCoroutine(std::move(outcome.value), /*item=*/0, [&job](Outcome awaited) -> TaskBody {
    return [&job, awaited = std::move(awaited)](Worker& next) {
      ReportCall(job, awaited, Invoke(next, std::nullopt, [&] { FinishResources(job); }));
      return Turn::Done();
    };
  });
}

}  // namespace treadle::engine
