// Threads whose ids are not those of threads that have ended. Python tells the owner of an RLock by
// that id, which is an address in the thread's stack, and the C library would use a stack again.
#pragma once

#include <functional>

namespace treadle::engine {

// Its stack is at least as large as a main thread's. Throws std::system_error if it cannot start.
void StartThreadWithNewId(std::function<void()> body);

}  // namespace treadle::engine
