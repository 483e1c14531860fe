#include "server/engine/core/python.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>

#include "absl/log/check.h"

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
  const int error = pthread_create(&thread, &attributes, start,
                                   new std::function<void()>([name, body = std::move(body)] {
                                     pthread_setname_np(pthread_self(), name.c_str());
                                     body();
                                   }));
  CHECK(error == 0) << "cannot start a thread: error " << error;
  pthread_attr_destroy(&attributes);
}

}  // namespace treadle::engine
