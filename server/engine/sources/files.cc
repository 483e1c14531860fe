// Runs the stages of treadle_engine.files.Reading, which knows the formats, on all workers.
#include <pybind11/stl.h>

#include "server/engine/core/worker.h"
#include "server/engine/sources/source.h"

namespace treadle::engine {
namespace {

py::object StartReading(const Job& job, const v1::Files& spec) {
  const Settings& settings = job.engine().settings;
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
        py::bytes(uploaded ? (settings.blob_folder / file.blob_id()).native() : file.path()),
        py::make_tuple(file.size(), file.modified_ns()), ends, depth, extent));
  }
  const auto listed = [](const auto& texts) {
    return std::vector<std::string>(texts.begin(), texts.end());
  };
  py::dict types;
  for (const v1::Files::Type& type : spec.types()) types[py::str(type.column())] = type.name();
  using py::arg;
  return py::module_::import("treadle_engine.files")
      .attr("Reading")(
          files, CallPython("current_scope"), v1::Format_Name(spec.format()),
          arg("encoding") = spec.encoding(), arg("errors") = spec.errors(),
          arg("with_source") = spec.with_source(), arg("columns") = listed(spec.columns()),
          arg("types") = types, arg("delimiter") = spec.delimiter(),
          arg("skip_rows") = spec.skip_rows(), arg("quoted") = !spec.unquoted(),
          arg("names") = listed(spec.names()), arg("check_header") = spec.check_header(),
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

// `stage` is an iterable of iterators. Workers share those out, and may yield after any step.
void RunStage(Job& job, const py::object& stage) {
  const py::list pieces(stage);
  const auto next = std::make_shared<std::atomic<size_t>>(0);
  for (size_t tasks = std::min(pieces.size(), job.engine().settings.workers); tasks > 0; --tasks) {
    job.Spawn([&job, pieces, next, piece = py::object()](Worker& worker) mutable {
      while (!job.context().Done()) {
        if (!piece) {
          const size_t number = (*next)++;
          if (number >= pieces.size()) break;
          piece = pieces[number];
        }
        if (!py::reinterpret_steal<py::object>(PyIter_Next(piece.ptr()))) piece = {};
        if (PyErr_Occurred() != nullptr) throw py::error_already_set();
        if (worker.ShouldYield()) return Turn::Yield();
      }
      return Turn::Done();
    });
  }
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
    const internal::Run& run = job.attempt();
    if (!run.checkpoints().empty() &&
        (as_submitted || run.failed_items() != 0 || !run.condemned().empty())) {
      reading.attr("require_version")(run.checkpoints(0).files_version());
    }
    if (!job.attempt().finished().empty()) reading.attr("require_as_submitted")();
    RunStage(job, reading.attr("open")());
  });
  job.Then([&job, reading] { RunStage(job, reading.attr("scan")()); });
  job.Then([&job, reading] { RunStage(job, reading.attr("join")()); });
  job.Then([reading, ready] { ready(std::make_shared<FilesSource>(reading)); });
}

}  // namespace treadle::engine
