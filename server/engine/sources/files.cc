// Runs the stages of treadle_engine.sources.reading, which knows the formats, on all workers.
#include <pybind11/stl.h>

#include "server/engine/core/shared_stage.h"
#include "server/engine/sources/lines.h"
#include "server/engine/sources/rows.h"
#include "server/engine/sources/source.h"
#include "server/engine/sources/zstd.h"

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

// Returns whether that unit of work is done. `units` are iterators.
bool Advance(const py::list& units, size_t number) {
  const bool done = !Steal(PyIter_Next(py::object(units[number]).ptr()));
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  return done;
}

// `stage` is an iterable of iterators. Workers share those out, and may yield after any item.
void RunStage(Job& job, const py::object& stage) {
  const py::list units(stage);
  job.ForEachUntilDone(units.size(), [units](size_t number) { return Advance(units, number); });
}

// The same among members. Afterwards each has what all have found.
void ShareStage(Job& job, const py::object& reading, const py::list& units,
                std::function<void()> then) {
  ForEachShared(job, {.advance = [units](size_t number) { return Advance(units, number); },
                      .output = [reading] { return reading.attr("publish")().cast<std::string>(); },
                      .complete =
                          [reading, then = std::move(then)](const auto& outputs) {
                            for (const std::string& it : outputs)
                              reading.attr("adopt")(py::bytes(it));
                            then();
                          }});
}

// Values from two versions of a file must not meet in one result. So a job that resumes needs them
// as they were: "=" says as submitted, and any other text is their version. A retry takes the files
// as they are, and starts afresh if it knows nothing of their items.
std::string NeededState(const internal::Run& attempt, bool as_submitted) {
  if (!attempt.finished().empty()) return "=";
  const bool knows_items =
      as_submitted || attempt.failed_items() != 0 || !attempt.condemned().empty();
  return !attempt.checkpoints().empty() && knows_items ? attempt.checkpoints(0).files_version()
                                                       : "";
}

void RequireFiles(const py::object& reading, bool as_submitted, const std::string& needed_state) {
  reading.attr("require_found")();
  if (as_submitted) reading.attr("require_not_rewritten")();
  if (needed_state == "=") {
    reading.attr("require_as_submitted")();
  } else if (!needed_state.empty()) {
    reading.attr("require_version")(needed_state);
  }
}

void JoinPieces(Job& job, const py::object& reading, const SourceReady& ready) {
  job.Next([reading, ready] { ready(std::make_shared<FilesSource>(reading)); });
  RunStage(job, reading.attr("join")());
}

void OpenAlone(Job& job, const py::object& reading, bool as_submitted, const SourceReady& ready) {
  RunStage(job, reading.attr("find")());
  job.Then([&job, reading, as_submitted] {
    RequireFiles(reading, as_submitted, NeededState(job.attempt(), as_submitted));
    RunStage(job, reading.attr("open")());
  });
  job.Then([&job, reading] { RunStage(job, reading.attr("scan")()); });
  job.Then([&job, reading, ready] { JoinPieces(job, reading, ready); });
}

void OpenAsMember(Job& job, const py::object& reading, bool as_submitted,
                  const SourceReady& ready) {
  const py::list files(reading.attr("find_and_open")());
  // A later member may know of items that this very attempt has finished.
  const std::string needed_state = job.claims()->Enter([&] {
    return ClaimLog::Opening{.units = FirstUnits(files.size()),
                             .note = NeededState(job.attempt(), as_submitted)};
  });
  ShareStage(job, reading, files, [=, &job] {
    RequireFiles(reading, as_submitted, needed_state);
    const py::list scans(reading.attr("scan")());
    job.claims()->Enter([&] { return ClaimLog::Opening{.units = FirstUnits(scans.size())}; });
    ShareStage(job, reading, scans, [=, &job] { JoinPieces(job, reading, ready); });
  });
}

}  // namespace

void OpenFiles(Job& job, const v1::Files& files, const SourceReady& ready) {
  (job.claims() != nullptr ? OpenAsMember : OpenAlone)(job, StartReading(job, files),
                                                       files.as_submitted(), ready);
}

void DefineSources(py::module_& module) {
  DefineZstd(module);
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
