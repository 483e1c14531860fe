// The extension module _treadle_engine for a Python with the GIL, which can only be a worker
// process.
#include "server/engine/routines/module.h"

#include "server/engine/core/serve.h"
#include "server/engine/lane/lane.h"
#include "server/engine/map/map.h"
#include "server/engine/mapreduce/map_reduce.h"
#include "server/engine/process/coroutine_threads.h"
#include "server/engine/sources/source.h"
#include "server/lane/python/values.h"

namespace treadle::engine::process {
namespace {

void PlanJob(Job& job) {
  if (job.is_lane()) return OpenLane(job);
  job.spec().has_map() ? PlanMap(job) : PlanMapReduce(job);
}

// The collector keeps that mark in the lowest bit of the word before an object.
void SkipFinalizer(py::handle object) {
  if (PyObject_IS_GC(object.ptr()) != 0) reinterpret_cast<uintptr_t*>(object.ptr())[-1] |= 1U;
}

}  // namespace

PYBIND11_MODULE(_treadle_engine, module) {
  DefineCore(module);
  DefineSources(module);
  DefineMapReduce(module);
  lane::DefineAttachmentType(module);
  routines::DefineModule(module);
  DefineCoroutineWait(module);
  module.def("skip_finalizer", &SkipFinalizer);
  module.def("serve", [](py::object runner, const std::string& environment) {
    Serve(MakeEngine(std::move(runner), ThreadCoroutineRunner()), environment, &PlanJob, [] {});
  });
}

}  // namespace treadle::engine::process
