#include "server/engine/core/python.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

namespace treadle::engine {

const PythonModule kGil("treadle_engine.core.gil");

bool IsGilEnabled() { return py::bool_(kGil.Call("is_gil_enabled")); }

void StartPythonThread(const std::string& name, std::function<void()> body) {
  rlimit limit{};
  getrlimit(RLIMIT_STACK, &limit);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, std::clamp<size_t>(limit.rlim_cur, 16 << 20, 256 << 20));
  const auto start = [](void* argument) -> void* {
    const std::unique_ptr<std::function<void()>> run(static_cast<std::function<void()>*>(argument));
    const py::gil_scoped_acquire attached;
    DetachingWaiter waiter;
    const concurrent::Waiter::Scope scope(waiter);
    (*run)();
    return nullptr;
  };
  pthread_t thread{};
  auto run = std::make_unique<std::function<void()>>([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name.c_str());
    body();
  });
  const int error = pthread_create(&thread, &attributes, start, run.get());
  pthread_attr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start a thread");
  std::ignore = run.release();
}

void HaltIfFinalizing() {
  while (is_finalizing.load(std::memory_order_relaxed) && gettid() != getpid()) pause();
}

}  // namespace treadle::engine
