// When a fiber may be made to yield.
#pragma once

namespace treadle::engine::fibers {

// Whether no native code but the interpreter's lies between the calling fiber's Python frames. Any
// other may hold a lock of the thread's over its call into Python, or keep state by thread.
bool OnlyPythonIsOnTheStack();

}  // namespace treadle::engine::fibers
