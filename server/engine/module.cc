// treadle_engine._native. It does not link libpython, so any matching interpreter can host it.
#include "server/engine/fibers/module.h"

#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "server/engine/asyncio/objects.h"
#include "server/engine/core/bundle_changes.h"
#include "server/engine/core/scratch_file.h"
#include "server/engine/core/serve.h"
#include "server/engine/core/worker.h"
#include "server/engine/isolation/class_hooks.h"
#include "server/engine/mapreduce/copies.h"
#include "server/engine/mapreduce/run_file.h"
#include "server/engine/sharing/immortal.h"
#include "server/engine/sharing/module_sharer.h"
#include "server/engine/sharing/per_thread.h"
#include "server/engine/sources/lines.h"
#include "server/engine/sources/rows.h"
#include "server/lane/python/values.h"

namespace treadle::engine {
namespace {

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
                                      job.engine().settings.workers == 1);
}

// Python's own setters stop every thread, since one might be calling the function. None can be
// calling one that is still being unpickled.
void InitFunction(const py::function& fresh, const py::dict& attributes) {
  if (!PyFunction_Check(fresh.ptr())) throw py::type_error("not a Python function");
  const auto take = [&](const char* name, PyObject*& field, PyTypeObject& type) {
    const py::object value = attributes.attr("pop")(name);
    if (PyObject_TypeCheck(value.ptr(), &type) != 0) Py_XSETREF(field, value.inc_ref().ptr());
  };
  auto* function = reinterpret_cast<PyFunctionObject*>(fresh.ptr());
  take("__name__", function->func_name, PyUnicode_Type);
  take("__qualname__", function->func_qualname, PyUnicode_Type);
  take("__module__", function->func_module, PyBaseObject_Type);
  take("__doc__", function->func_doc, PyBaseObject_Type);
  take("__defaults__", function->func_defaults, PyTuple_Type);
  take("__kwdefaults__", function->func_kwdefaults, PyDict_Type);
}

}  // namespace

PYBIND11_MODULE(_native, module, py::mod_gil_not_used()) {
  fibers::DefineModule(module.def_submodule("routines"));
  asyncio::DefineModule(module.def_submodule("parallel"));

  py::class_<Scope>(module, "Scope", py::dynamic_attr())
      .def_property_readonly("id", [](Scope& it) { return Use(it).Id(); })
      .def_property_readonly("_job_id", [](const Scope& it) { return it.job->public_id(); })
      .def_property_readonly("attempt", [](const Scope& it) { return it.attempt.load(); })
      .def_property_readonly("index", &IndexOf)
      .def_property_readonly("context",
                             [](Scope& it) { return fibers::WrapRootContext(Use(it).context); })
      .def_property_readonly("_calls", [](Scope& it) { return Use(it).calls.load(); })
      .def_property_readonly("_position", &PositionOf)
      .def_property_readonly("_parent_id", [](Scope& it) { return it.job->options().parent_id(); })
      .def_property_readonly("_seed", [](const Scope& it) { return it.job->options().seed(); })
      .def_property_readonly("_isolated", [](Scope& it) { return it.job->options().isolated(); })
      .def_property_readonly("_owns_process", &OwnsProcess)
      .def_property_readonly("_bundle", [](const Scope& it) { return it.job->bundle(); })
      .def("_write", [](Scope& it, const py::bytes& text) { return Use(it).Write(text); })
      .def("_belongings", [](Scope& it) { return Use(it).resources().Get(); })
      .def("_note_thread", [](Scope& it) { it.resources().NoteThread(); })
      .def("_warn", [](Scope& it, const std::string& text) { it.job->Warn(text); })
      .def("_report_gil", [](Scope& it, const std::string& why) { it.job->ReportGil(why); });

  py::class_<ScratchFile>(module, "ScratchFile")
      .def(py::init([](const Scope& scope) { return std::make_unique<ScratchFile>(*scope.job); }))
      .def("append", &ScratchFile::Append)
      .def("read", &ScratchFile::Read)
      .def("remove", &ScratchFile::Remove);

  lane::DefineAttachmentType(module);
  DefinePerThread(module);
  DefineClassHooks(module);
  module.def("read_frame", &ReadPickledFrame);
  module.def("held_elsewhere", &HeldElsewhere);
  module.def("skip_finalizer", [](py::handle object) { SkipFinalizer(object.ptr()); });
  module.def("share_class", &ShareTemporaryClass);
  module.def("init_function", &InitFunction);
  module.def("await_aside", [](int socket, double seconds) {
    return Worker::Current() != nullptr && Worker::Current()->AwaitSocket(socket, seconds);
  });
  module.def("follow", &SpanWriter::Follow);
  module.def("sleep", [](double seconds) {
    return Worker::Current() != nullptr && Worker::Current()->Sleep(seconds);
  });
  module.def("extend_deadline", [](double seconds) {
    if (Worker::Current() != nullptr) Worker::Current()->ExtendDeadline(seconds);
  });
  module.def("watch_folder", &WatchFolder);
  module.def("take_folder_events", &TakeFolderEvents);
  module.def("bind_to_daemon", &BindToDaemon);
  py::class_<Settings>(module, "Settings")
      .def(py::init<size_t, std::filesystem::path, std::filesystem::path, std::string, uint64_t,
                    uint64_t, double, double, size_t, uint64_t, double, std::string>());
  module.def("serve", &Serve);

  module.def("count_lines", [](std::string_view text) { return CountLines(text); });
  module.def("count_filled_lines", [](std::string_view text, std::string_view filler) {
    const LineCount count = CountLines(text, filler);
    return std::pair(count.all - count.blank, count.all);
  });
  const py::class_<LazyItems> lazy_items(module, "LazyItems");
  py::class_<Lines, LazyItems>(module, "Lines")
      .def(py::init<py::bytes, py::object, uint64_t, py::object>())
      .def("__len__", &Lines::size);
  py::class_<Rows, LazyItems>(module, "Rows")
      .def(py::init<size_t, py::object, uint64_t, py::object>())
      .def("add_values", &Rows::AddValues)
      .def("add_text", &Rows::AddText);
}

}  // namespace treadle::engine
