// Runs the stages of treadle_engine.sources.reading, which knows the formats, on all workers.
#include <pybind11/stl.h>

#include "server/engine/sources/lines.h"
#include "server/engine/sources/rows.h"
#include "server/engine/sources/source.h"

namespace treadle::engine {
namespace {

py::object StartReading(const Job& job, const v1::Files& spec) {
  py::list files;
  for (const v1::File& file : spec.files()) {
    const bool uploaded = !file.blob_id().empty();
    const v1::File::Extent& it = file.extent();
    const py::object extent = file.has_extent()
                                  ? py::make_tuple(it.start(), it.end(), it.first_line())
                                  : py::object(py::none());
    const auto depth = file.has_depth() ? std::optional(file.depth()) : std::nullopt;
    const auto ends = file.has_ends_checksum() ? std::optional(file.ends_checksum()) : std::nullopt;
    files.append(py::make_tuple(
        py::bytes(file.path()),
        py::bytes(uploaded ? job.engine().BlobPath(file.blob_id()).native() : file.path()),
        py::make_tuple(file.size(), file.modified_ns()), ends, depth, extent));
  }
  const auto listed = [](const auto& texts) {
    return std::vector<std::string>(texts.begin(), texts.end());
  };
  py::dict types;
  for (const v1::Files::Type& type : spec.types()) types[py::str(type.column())] = type.name();
  using py::arg;
  return py::module_::import("treadle_engine.sources.reading")
      .attr("Reading")(
          files, CurrentScope(), v1::Format_Name(spec.format()), arg("encoding") = spec.encoding(),
          arg("errors") = spec.errors(), arg("with_source") = spec.with_source(),
          arg("columns") = listed(spec.columns()), arg("types") = types,
          arg("delimiter") = spec.delimiter(), arg("skip_rows") = spec.skip_rows(),
          arg("quoted") = !spec.unquoted(), arg("names") = listed(spec.names()),
          arg("check_header") = spec.check_header(),
          arg("totals") = v1::Files::Totals_Name(spec.totals()), arg("survey") = spec.survey());
}

class FilesSource final : public Source {
 public:
  explicit FilesSource(py::object reading) : reading_(std::move(reading)) {
    for (const py::handle count : reading_.attr("counts")()) AddBlock(count.cast<uint64_t>());
  }

  std::string version() const override { return reading_.attr("version").cast<std::string>(); }

 private:
  std::shared_ptr<const Block> LoadBlock(size_t number, uint64_t /*first*/) override {
    return Block::Of(reading_.attr("load")(number));
  }

  const py::object reading_;
};

// `stage` is an iterable of iterators. Workers share those out, and may yield after any item.
void RunStage(Job& job, const py::object& stage) {
  const py::list pieces(stage);
  job.ForEachUntilDone(pieces.size(), [pieces](size_t number) {
    const bool done = !Steal(PyIter_Next(py::object(pieces[number]).ptr()));
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
    return done;
  });
}

}  // namespace

void OpenFiles(Job& job, const v1::Files& files, const SourceReady& ready) {
  const py::object reading = StartReading(job, files);
  RunStage(job, reading.attr("find")());
  job.Then([&job, reading, as_submitted = files.as_submitted()] {
    reading.attr("require_found")();
    if (as_submitted) reading.attr("require_not_rewritten")();
    // Values from two versions of a file must not meet in one result.
    // A retry takes the files as they are, and starts afresh if it knows nothing of their items.
    const internal::Run& attempt = job.attempt();
    if (!attempt.checkpoints().empty() &&
        (as_submitted || attempt.failed_items() != 0 || !attempt.condemned().empty())) {
      reading.attr("require_version")(attempt.checkpoints(0).files_version());
    }
    if (!job.attempt().finished().empty()) reading.attr("require_as_submitted")();
    RunStage(job, reading.attr("open")());
  });
  job.Then([&job, reading] { RunStage(job, reading.attr("scan")()); });
  job.Then([&job, reading] { RunStage(job, reading.attr("join")()); });
  job.Then([reading, ready] { ready(std::make_shared<FilesSource>(reading)); });
}

void DefineSources(py::module_& module) {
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
