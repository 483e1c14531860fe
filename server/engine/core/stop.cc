#include "server/engine/core/stop.h"

#include "server/engine/core/engine.h"

namespace treadle::engine {
namespace {

const PythonModule kFailures("treadle_host.failures");

void RefuseFurtherJobs(Engine& engine) {
  if (engine.was_interrupted) return;
  // First, so that the daemon has heard by the time that a job is given back.
  engine.RequestRetirement("code in it has been interrupted");
  engine.was_interrupted = true;
}

}  // namespace

py::object InterruptedType() { return kFailures.Get("Interrupted"); }

void InterruptThread(Engine& engine, uint64_t python_thread_id) {
  RefuseFurtherJobs(engine);
  PyThreadState_SetAsyncExc(python_thread_id, InterruptedType().ptr());
}

void InterruptHere(Engine& engine) {
  RefuseFurtherJobs(engine);
  PyErr_SetNone(InterruptedType().ptr());
  throw py::error_already_set();
}

}  // namespace treadle::engine
