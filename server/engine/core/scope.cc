#include "server/engine/core/scope.h"

#include <pybind11/stl.h>

#include "server/engine/core/worker.h"

namespace treadle::engine {
namespace {

const PythonModule kScope("treadle_engine.core.scope");

Scope& Use(Scope& scope) {
  scope.NoteUse();
  return scope;
}

std::optional<uint64_t> IndexOf(const Scope& scope) {
  const int64_t index = scope.index;
  return index < 0 ? std::nullopt : std::optional(scope.job->PublicIndex(index));
}

// It differs for each call or item. None once the job has ended.
std::optional<uint64_t> PositionOf(const Scope& scope) {
  if (scope.job->HasEnded()) return std::nullopt;
  return (uint64_t{scope.returns} << 32U) ^ static_cast<uint32_t>(scope.index);
}

// Whether no other job, and no other worker of this one, runs code in this process.
bool OwnsProcess(const Scope& scope) {
  const Job& job = *scope.job;
  return job.options().isolated() && (!scope.has_items || job.options().concurrency() == 1 ||
                                      job.engine().config.workers() == 1);
}

}  // namespace

Scope::Scope(const std::shared_ptr<Job>& job)
    : Scope(job, job->context(), !job->spec().has_call()) {}

Scope::Scope(const std::shared_ptr<Job>& job, concurrent::Context context, bool has_items)
    : job(job),
      context(std::move(context)),
      has_items(has_items),
      attempt(job->attempt().attempt()) {}

Scope* Scope::OfWorker() {
  const Worker* worker = Worker::Current();
  return worker != nullptr ? worker->scope() : nullptr;
}

std::string Scope::Id() { return job->public_id(); }
bool Scope::Write(std::string_view text) { return job->log().Write(text); }
JobResources& Scope::resources() { return job->resources(); }
size_t Scope::Tasks() { return job->tasks(); }

std::shared_ptr<RoutineGroup> Scope::Routines(RoutineGroup::Make make) {
  JobResources& own = Use(*this).resources();
  return own.Routines(make, {job->engine(), job->id(), job->options().priority(), &own});
}

bool Scope::IsInterruptDue(concurrent::Deadline now, bool late) {
  return late || job->stop().IsInterruptDue(now);
}

void Scope::OnInterrupt(uint64_t item, bool late) {
  if (late) resources().EndProcessesOf(job->PublicIndex(item));
}

py::object CurrentScope() { return kScope.Call("current_scope"); }

py::object ContextFor(py::handle scope, py::handle context) {
  return kScope.Call("context_for", scope, context);
}

void DefineScope(py::module_& module) {
  py::class_<Scope>(module, "Scope", py::dynamic_attr())
      .def_property_readonly("id", [](Scope& it) { return Use(it).Id(); })
      .def_property_readonly("_job_id", [](const Scope& it) { return it.job->public_id(); })
      .def_property_readonly("attempt", [](const Scope& it) { return it.attempt.load(); })
      .def_property_readonly("index", &IndexOf)
      .def_property_readonly("_calls", [](Scope& it) { return Use(it).calls.load(); })
      .def_property_readonly("_position", &PositionOf)
      .def_property_readonly("_parent_id", [](Scope& it) { return it.job->options().parent_id(); })
      .def_property_readonly("_seed", [](const Scope& it) { return it.job->options().seed(); })
      .def_property_readonly("_isolated", [](Scope& it) { return it.job->options().isolated(); })
      .def_property_readonly("_owns_process", &OwnsProcess)
      .def_property_readonly("_bundle", [](const Scope& it) { return it.job->bundle(); })
      .def("_write", [](Scope& it, const py::bytes& text) { return Use(it).Write(text); })
      .def("_resources", [](Scope& it) { return Use(it).resources().Get(); })
      .def("_note_thread", [](Scope& it) { it.resources().NoteThread(); })
      .def("_warn", [](Scope& it, const std::string& text) { it.job->Warn(text); })
      .def("_report_gil", [](Scope& it, const std::string& why) { it.job->ReportGil(why); });
}

}  // namespace treadle::engine
