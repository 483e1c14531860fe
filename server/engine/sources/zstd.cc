#include "server/engine/sources/zstd.h"

#include <zstd.h>

#include <memory>

namespace treadle::engine {
namespace {

py::bytes CompressQuickly(std::string_view plain) {
  std::string packed(ZSTD_compressBound(plain.size()), '\0');
  if (const py::gil_scoped_release detached; true) {
    const size_t size = ZSTD_compress(packed.data(), packed.size(), plain.data(), plain.size(), 1);
    if (ZSTD_isError(size) != 0) throw std::bad_alloc();
    packed.resize(size);
  }
  return packed;
}

class ZstdReader {
 public:
  explicit ZstdReader(const py::object& file) : read_(file.attr("read")) {
    if (stream_ == nullptr) throw std::bad_alloc();
    // By default, a file from `zstd --long` is refused for the memory that it needs.
    ZSTD_DCtx_setParameter(stream_.get(), ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }

  py::bytes Read(size_t size) {
    std::string plain(size, '\0');
    ZSTD_outBuffer output{.dst = plain.data(), .size = size};
    while (output.pos < size) {
      const bool has_input = input_.pos < input_.size || Refill();
      if (!has_input && is_between_frames_) break;
      const size_t before = output.pos;
      size_t status = 0;
      if (const py::gil_scoped_release detached; true) {
        status = ZSTD_decompressStream(stream_.get(), &output, &input_);
      }
      if (ZSTD_isError(status) != 0) Throw(PyExc_OSError, ZSTD_getErrorName(status));
      is_between_frames_ = status == 0;
      if (!has_input && !is_between_frames_ && output.pos == before) {
        Throw(PyExc_EOFError, "the data ends inside a frame");
      }
    }
    return {plain.data(), output.pos};
  }

 private:
  bool Refill() {
    packed_ = read_(ZSTD_DStreamInSize());
    const std::string_view bytes = packed_;
    input_ = {.src = bytes.data(), .size = bytes.size()};
    return !bytes.empty();
  }

  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> stream_{ZSTD_createDCtx(),
                                                                     ZSTD_freeDCtx};
  const py::object read_;
  py::bytes packed_;
  ZSTD_inBuffer input_{};
  bool is_between_frames_ = true;
};

}  // namespace

void DefineZstd(py::module_& module) {
  module.def("zstd_compress", &CompressQuickly);
  py::class_<ZstdReader>(module, "ZstdReader")
      .def(py::init<py::object>())
      .def("read", &ZstdReader::Read);
}

}  // namespace treadle::engine
