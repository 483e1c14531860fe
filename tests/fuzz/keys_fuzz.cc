// Keys come back from their bytes as they were written, and have the same canonical bytes exactly
// when a dict takes them for one.
#include <array>
#include <cmath>

#include "absl/log/check.h"
#include "server/engine/mapreduce/packer.h"
#include "tests/fuzz/input.h"

namespace treadle::engine {
namespace {

py::object MakeKey(Input& input, int depth) {
  switch (input.Below(depth < 4 ? 8 : 7)) {
    case 0:
      return py::bytes(input.Take(2 * input.Below(256)));
    case 1:
      return py::bytes(input.Take(2 * input.Below(256))).attr("decode")("utf-8", "surrogateescape");
    case 2:
      return py::int_(input.Below(256) - 128) << py::int_(input.Below(256));
    case 3:
      return py::float_(std::ldexp(input.Below(256) - 128, input.Below(256) - 128));
    case 4:
      return py::float_(std::array{-0.0, HUGE_VAL, 0x1p63, -0x1p63, 1e308}.at(input.Below(5)));
    case 5:
      return py::bool_(input.Below(2) == 1);
    case 6:
      return py::none();
    default:
      py::list fields;
      while (input.Below(2) == 1) fields.append(MakeKey(input, depth + 1));
      return py::tuple(fields);
  }
}

std::string Canonical(const py::object& key) {
  Packer packer;
  Packer::Key written;
  CHECK(packer.AppendKey(key.ptr(), written) == Packer::Form::kPlain);
  const size_t value = packer.size();
  if (packer.AppendValue(key.ptr())) {
    CHECK(py::repr(Unpack(packer.data() + value)).equal(py::repr(key)));
    CHECK(PackedReader(packer.data() + value).Skip().size() == packer.size() - value);
  }
  CHECK(Unpack(packer.data()).equal(key));
  const char* spelling = packer.data() + (written.spelling_size == 0 ? 0 : written.size);
  CHECK(py::repr(Unpack(spelling)).equal(py::repr(key)));
  return {packer.data(), written.size};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (Py_IsInitialized() == 0) Py_InitializeEx(0);
  Input input(data, size);
  const py::object a = MakeKey(input, 0);
  const py::object b = MakeKey(input, 0);
  CHECK((Canonical(a) == Canonical(b)) == a.equal(b));
  return 0;
}

}  // namespace treadle::engine
