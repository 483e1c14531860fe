#include "server/engine/crew.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <ranges>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace treadle::engine {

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

Crew::Crew(Host& host) : host_(host) {
  const std::scoped_lock lock(mutex_);
  while (members_.size() < host.settings.workers) HireLocked(/*stand_in=*/false);
}

void Crew::Excuse() {
  const std::scoped_lock lock(mutex_);
  if (members_.size() - ++excused_ < host_.settings.workers) HireLocked(/*stand_in=*/true);
}

void Crew::Readmit() {
  const std::scoped_lock lock(mutex_);
  --excused_;
}

bool Crew::TryLeave(const Worker* worker) {
  const std::scoped_lock lock(mutex_);
  return members_.size() - excused_ > host_.settings.workers && members_.erase(worker) > 0;
}

std::vector<std::shared_ptr<Worker>> Crew::Members() const {
  const std::scoped_lock lock(mutex_);
  const auto members = std::views::values(members_);
  return {members.begin(), members.end()};
}

void Crew::HireLocked(bool stand_in) {
  const size_t seat = members_.size() % host_.settings.workers;
  const auto worker = std::make_shared<Worker>(host_, *this, seat, stand_in);
  members_[worker.get()] = worker;
  StartPythonThread(stand_in ? "stand-in" : absl::StrCat("worker-", seat),
                    [worker] { worker->Run(); });
}

}  // namespace treadle::engine
