// treadle_engine._native. It does not link libpython, so any matching interpreter can host it.
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "server/engine/engine.h"
#include "server/engine/worker.h"

namespace treadle::engine {
namespace {

bool WaitFor(const concurrent::Context& context, std::optional<double> seconds) {
  // The caller may be a thread that the job started, whose Waiter would not detach.
  DetachingWaiter waiter;
  const concurrent::Waiter::Scope scope(waiter);
  return context.Wait(seconds ? concurrent::Clock::now() + concurrent::Seconds(*seconds)
                              : concurrent::kNever);
}

std::optional<int64_t> IndexOf(const Scope& scope) {
  const int64_t index = scope.index;
  return index < 0 ? std::nullopt : std::optional(index);
}

}  // namespace

PYBIND11_MODULE(_native, module, py::mod_gil_not_used()) {
  py::class_<concurrent::Context>(module, "Context")
      .def("done", &concurrent::Context::Done)
      .def("wait", &WaitFor, py::arg("timeout") = py::none());

  py::class_<Scope>(module, "Scope")
      .def_property_readonly("id", [](const Scope& it) { return it.job->run().public_id(); })
      .def_property_readonly("attempt", [](const Scope& it) { return it.attempt.load(); })
      .def_property_readonly("index", &IndexOf)
      .def_property_readonly("context", [](const Scope& it) { return it.job->context(); })
      .def("_write", [](Scope& it, const py::bytes& text) { return it.job->log().Write(text); })
      .def("_belongings", [](Scope& it) { return it.job->Belongings(); })
      .def("_report_gil", [](Scope& it, const std::string& why) { it.job->ReportGil(why); });

  module.def("sleep", [](double seconds) {
    return Worker::Current() != nullptr && Worker::Current()->Sleep(seconds);
  });
  module.def("serve", [](int daemon_pid, size_t workers, double stop_grace,
                         const std::filesystem::path& blobs, const std::filesystem::path& scratch) {
    Serve({.daemon_pid = daemon_pid,
           .workers = workers,
           .stop_grace_seconds = stop_grace,
           .blob_folder = blobs,
           .scratch_folder = scratch});
  });
}

}  // namespace treadle::engine
