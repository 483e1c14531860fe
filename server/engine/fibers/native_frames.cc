#include "server/engine/fibers/native_frames.h"

#include <Python.h>
#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace treadle::engine::fibers {
namespace {

struct Segment {
  bool Contains(uintptr_t address) const { return first <= address && address < end; }

  uintptr_t first = 0;
  uintptr_t end = 0;
};

// From the innermost frame: the engine's, then Python's, then the engine's again.
struct Descent {
  std::vector<Segment> python;
  enum : uint8_t { kAbove, kWithin, kBelow, kInterleaved } where = kAbove;
};

int NoteIfPython(dl_phdr_info* library, size_t /*size*/, void* descent) {
  const auto interpreter = reinterpret_cast<uintptr_t>(&PyEval_EvalCode);
  // Its tasks call every coroutine.
  const bool is_asyncio =
      std::string_view(library->dlpi_name).find("/_asyncio.") != std::string_view::npos;
  for (const ElfW(Phdr) & header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    const uintptr_t first = library->dlpi_addr + header.p_vaddr;
    const Segment segment{.first = first, .end = first + header.p_memsz};
    if (header.p_type == PT_LOAD && (is_asyncio || segment.Contains(interpreter))) {
      static_cast<Descent*>(descent)->python.push_back(segment);
    }
  }
  return 0;
}

_Unwind_Reason_Code Descend(_Unwind_Context* frame, void* argument) {
  auto& descent = *static_cast<Descent*>(argument);
  const uintptr_t address = _Unwind_GetIP(frame);
  if (std::ranges::any_of(descent.python, [&](Segment it) { return it.Contains(address); })) {
    descent.where = descent.where == Descent::kBelow ? Descent::kInterleaved : Descent::kWithin;
  } else if (descent.where == Descent::kWithin) {
    descent.where = Descent::kBelow;
  }
  return descent.where == Descent::kInterleaved ? _URC_NORMAL_STOP : _URC_NO_REASON;
}

}  // namespace

bool OnlyPythonIsOnTheStack() {
  Descent descent;
  dl_iterate_phdr(&NoteIfPython, &descent);
  _Unwind_Backtrace(&Descend, &descent);
  return descent.where == Descent::kBelow;
}

}  // namespace treadle::engine::fibers
