#include "server/engine/failures.h"
#include "server/engine/kinds.h"
#include "server/engine/payloads.h"

namespace treadle::engine {
namespace {

py::object CallAndFinish(Job& job, py::handle function, py::handle args, py::handle kwargs) {
  auto value =
      py::reinterpret_steal<py::object>(PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr()));
  const auto error = py::reinterpret_steal<py::object>(PyErr_GetRaisedException());
  try {
    if (!job.context().Done()) job.belongings().Finish();
  } catch (const py::error_already_set&) {
    if (!error) throw;
  }
  if (error) Raise(error);
  return value;
}

}  // namespace

void RunCall(Job& job, Worker& worker) {
  const v1::Call& call = job.run().spec().call();
  const py::object function =
      CallRunner("load_function", Fetch(job, call.function(), "the function"));
  const auto [args, kwargs] =
      CallRunner("load_arguments", Fetch(job, call.arguments(), "the arguments"))
          .cast<std::pair<py::tuple, py::dict>>();
  Trail::SetPhase(v1::PHASE_MAP);
  py::object value;
  try {
    const Worker::UserCode running(worker, /*item=*/0, /*earlier_tries=*/0);
    value = CallAndFinish(job, function, args, kwargs);
  } catch (const py::error_already_set& error) {
    if (job.context().Done()) return;
    const Mishap mishap{.exception = error.value(), .timed_out = worker.interrupted()};
    return job.Fail(mishap.Describe(job), mishap.IsRetryable(job));
  }
  Trail::SetPhase(v1::PHASE_ENCODE);
  SendBatch(job, 0, 1, Store(job, job.codec(), Encode(value)));
}

}  // namespace treadle::engine
