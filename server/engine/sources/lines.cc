// The lines of text files. All workers first count the line breaks in fixed pieces of the files.
// That numbers every line and cuts the files into blocks of whole lines, at a few percent of the
// cost of the cheapest mapper.
#include <fcntl.h>
#include <sys/stat.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/engine/payloads.h"
#include "server/engine/sources/line_breaks.h"
#include "server/engine/sources/source.h"
#include "server/posix/fd.h"

namespace treadle::engine {
namespace {

constexpr uint64_t kPieceBytes = uint64_t{128} << 10;

// A file as UTF-8, from `start` to `end`.
struct Text {
  py::object file;  // A treadle_engine.TextFile, which owns any transcoded copy.
  std::string name;
  std::string path;
  uint64_t start = 0;
  uint64_t end = 0;
  bool immutable = false;  // A blob, whose times the daemon may change.
  struct stat opened{};

  // It may grow, as a log does, but not be replaced or rewritten.
  bool IsSameAs(int fd) const {
    struct stat now{};
    return fstat(fd, &now) == 0 && now.st_dev == opened.st_dev && now.st_ino == opened.st_ino &&
           (now.st_size > opened.st_size || (now.st_mtim.tv_sec == opened.st_mtim.tv_sec &&
                                             now.st_mtim.tv_nsec == opened.st_mtim.tv_nsec));
  }

  std::string Changed() const {
    return absl::StrCat(name, " changed while the job was reading it");
  }

  // Call it detached.
  absl::StatusOr<std::string> Read(uint64_t from, uint64_t to) const {
    ABSL_ASSIGN_OR_RETURN(const posix::Fd fd, posix::Open(path, O_RDONLY));
    std::string bytes(to - from, '\0');
    const absl::Status status = posix::ReadAt(fd.get(), from, bytes);
    if (absl::IsOutOfRange(status) || (!immutable && !IsSameAs(fd.get())))
      return absl::DataLossError(Changed());
    ABSL_RETURN_IF_ERROR(status);
    return bytes;
  }
};

struct Span {
  const Text* text = nullptr;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t lines = 0;
  uint64_t lines_before = 0;  // In its file.
};

class LinesSource final : public Source {
 public:
  LinesSource(Job& job, const v1::Lines& lines)
      : job_(job), lines_(lines), texts_(lines.files_size()) {}

  size_t files() const { return texts_.size(); }

  void OpenFile(size_t number) {
    const v1::File& file = lines_.files(static_cast<int>(number));
    const Settings& settings = job_.host().settings;
    const bool uploaded = !file.blob_id().empty();
    // Values from two versions of a file must not meet in one result.
    const bool must_match = !uploaded && !job_.run().finished().empty();
    Text& text = texts_[number];
    text.name = file.path();
    text.file = CallPython(
        "TextFile", py::bytes(file.path()),
        py::bytes(uploaded ? (settings.blob_folder / file.blob_id()).native() : file.path()),
        lines_.encoding(), py::bytes(settings.scratch_folder.native()),
        must_match ? py::object(py::make_tuple(file.size(), file.modified_ns())) : py::none());
    text.path = text.file.attr("path").cast<std::string>();
    text.immutable = uploaded;
    if (stat(text.path.c_str(), &text.opened) != 0) RaiseIfError(posix::LastError(text.name));
    text.start = text.file.attr("start").cast<uint64_t>();
    text.end = text.file.attr("end").cast<uint64_t>();
  }

  // Returns how many there are.
  size_t CutPieces() {
    for (const Text& text : texts_) {
      for (uint64_t start = text.start; start < text.end; start += kPieceBytes) {
        spans_.push_back(
            {.text = &text, .start = start, .end = std::min(start + kPieceBytes, text.end)});
      }
    }
    return spans_.size();
  }

  // Counts the lines that end in a piece, and moves its end back to that of the last.
  void CountPiece(size_t number) {
    RaiseIfError([&piece = spans_[number]]() -> absl::Status {
      const py::gil_scoped_release detached;
      const bool last = piece.end == piece.text->end;
      ABSL_ASSIGN_OR_RETURN(const std::string bytes,
                            piece.text->Read(piece.start, piece.end + (last ? 0 : 1)));
      const size_t size = piece.end - piece.start;
      const Breaks breaks = CountBreaks({bytes.data(), size}, bytes[size]);
      piece.lines = breaks.count + (last && breaks.last_end < size ? 1 : 0);
      if (!last) piece.end = piece.start + breaks.last_end;
      return absl::OkStatus();
    }());
  }

  // Turns the counted pieces into blocks, each starting where the one before it ended.
  void JoinPieces() {
    std::erase_if(spans_, [](const Span& piece) { return piece.lines == 0; });
    const Span* previous = nullptr;
    for (Span& span : spans_) {
      const bool continues = previous != nullptr && previous->text == span.text;
      span.start = continues ? previous->end : span.text->start;
      span.lines_before = continues ? previous->lines_before + previous->lines : 0;
      AddBlock(span.lines);
      previous = &span;
    }
  }

 private:
  // The worker that runs a line makes its string, so no Python object is shared.
  struct Lines final : Block {
    py::object Item(size_t offset) const override {
      const std::string_view line = lines[offset];
      PyObject* decoded = PyUnicode_DecodeUTF8(line.data(), std::ssize(line), nullptr);
      if (decoded != nullptr || PyErr_ExceptionMatches(PyExc_UnicodeDecodeError) == 0) {
        return Own(decoded);
      }
      const py::error_already_set error;
      Raise(span->text->file.attr("locate")(error.value(), span->lines_before + offset + 1));
    }

    const Span* span = nullptr;
    std::string bytes;
    std::vector<std::string_view> lines;
  };

  std::shared_ptr<const Block> LoadBlock(size_t number, uint64_t /*first*/) override {
    const Span& span = spans_[number];
    auto block = std::make_shared<Lines>();
    block->span = &span;
    RaiseIfError([&]() -> absl::Status {
      const py::gil_scoped_release detached;
      ABSL_ASSIGN_OR_RETURN(block->bytes, span.text->Read(span.start, span.end));
      block->lines = SplitLines(block->bytes);
      return block->lines.size() == span.lines ? absl::OkStatus()
                                               : absl::DataLossError(span.text->Changed());
    }());
    return block;
  }

  Job& job_;
  const v1::Lines& lines_;
  std::vector<Text> texts_;
  std::vector<Span> spans_;
};

}  // namespace

void OpenLines(Job& job, const v1::Lines& lines, const SourceReady& ready) {
  const auto source = std::make_shared<LinesSource>(job, lines);
  job.ForEach(source->files(), [source](size_t file) { source->OpenFile(file); });
  job.Then([&job, source] {
    job.ForEach(source->CutPieces(), [source](size_t piece) { source->CountPiece(piece); });
  });
  job.Then([source, ready] {
    source->JoinPieces();
    ready(source);
  });
}

}  // namespace treadle::engine
