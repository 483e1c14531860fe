#include "server/engine/core/python.h"

#include <pthread.h>
#include <unistd.h>

#include "server/engine/core/thread.h"

namespace treadle::engine {

const PythonModule kGil("treadle_engine.core.gil");

bool IsGilEnabled() { return py::bool_(kGil.Call("is_gil_enabled")); }

void StartPythonThread(const std::string& name, std::function<void()> body) {
  StartThreadWithNewId([name, body = std::move(body)]() mutable {
    pthread_setname_np(pthread_self(), name.c_str());
    const py::gil_scoped_acquire attached;
    DetachingWaiter waiter;
    const concurrent::Waiter::Scope scope(waiter);
    std::exchange(body, nullptr)();
  });
}

void HaltIfFinalizing() {
  while (is_finalizing.load(std::memory_order_relaxed) && gettid() != getpid()) pause();
}

}  // namespace treadle::engine
