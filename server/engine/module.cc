// The extension module _treadle_engine for a free-threaded Python, which puts the engine's parts
// together. It does not link libpython, so any matching interpreter can host it.
#include "server/engine/asyncio/module.h"

#include "server/engine/core/serve.h"
#include "server/engine/fibers/module.h"
#include "server/engine/isolation/class_hooks.h"
#include "server/engine/lane/lane.h"
#include "server/engine/map/map.h"
#include "server/engine/mapreduce/map_reduce.h"
#include "server/engine/sharing/abc_cache.h"
#include "server/engine/sharing/module_sharer.h"
#include "server/engine/sources/source.h"
#include "server/lane/python/values.h"

namespace treadle::engine {
namespace {

void PlanJob(Job& job) {
  if (job.is_lane()) return OpenLane(job);
  job.spec().has_map() ? PlanMap(job) : PlanMapReduce(job);
}

void ServeWithoutGil(py::object runner, const std::string& environment) {
  Engine& engine = MakeEngine(std::move(runner), asyncio::FiberCoroutineRunner());
  if (engine.is_process()) return Serve(engine, environment, &PlanJob, /*on_tick=*/[] {});
  InstallAbcCache();
  ModuleSharer sharer(engine);
  StartPythonThread("sharer", [&sharer] { sharer.Run(); });
  Serve(engine, environment, &PlanJob, /*on_tick=*/[&sharer] { sharer.Wake(); });
}

}  // namespace

PYBIND11_MODULE(_treadle_engine, module, py::mod_gil_not_used()) {
  DefineCore(module);
  DefineSources(module);
  DefineMapReduce(module);
  lane::DefineAttachmentType(module);
  DefineSharing(module);
  DefineClassHooks(module);
  fibers::DefineModule(module);
  asyncio::DefineModule(module.def_submodule("asyncio"));
  module.def("serve", &ServeWithoutGil);
}

}  // namespace treadle::engine
