#include "server/engine/core/job_resources.h"

#include "absl/strings/str_cat.h"
#include "server/engine/core/slot_lease.h"

namespace treadle::engine {

const PythonModule kResources("treadle_engine.core.resources");

py::object JobResources::Get() {
  const MutexLock lock(mutex_);
  if (released_) return py::none();
  if (!held_) held_ = kResources.Call("JobResources");
  return held_;
}

std::shared_ptr<RoutineGroup> JobResources::Routines(RoutineGroup::Make make,
                                                     const RoutineGroup::Owner& owner) {
  const MutexLock lock(routines_mutex_);
  if (owned_routines_ == nullptr) {
    owned_routines_ = make(owner);
    if (ending_) owned_routines_->End();
    routines_ = owned_routines_.get();
  }
  return owned_routines_;
}

bool JobResources::HasRoutines() const {
  const RoutineGroup* routines = routines_;
  return routines != nullptr && routines->size() > 0;
}

void JobResources::NoteThread() {
  threaded_ = true;
  LendWorkerSlot();
}

void JobResources::Finish() {
  const auto call = [this](const char* method) {
    MutexLock lock(mutex_);
    const py::object held = held_;
    lock.unlock();
    if (held) held.attr(method)();
  };
  call("finish");
  if (routines_ == nullptr) return;
  EndRoutines();
  call("raise_uncollected");
}

size_t JobResources::EndRoutines() {
  if (const MutexLock lock(routines_mutex_); true) ending_ = true;
  RoutineGroup* routines = routines_;
  if (routines == nullptr) return 0;
  if (routines->ended()) return routines->size();
  LendWorkerSlot();
  if (HasRoutines()) {
    Get();
    Call("stop_routines");
  }
  return routines->End();
}

void JobResources::Interrupt() {
  RoutineGroup* routines = routines_;
  if (!std::exchange(interrupted_, true) && routines != nullptr) routines->Interrupt();
  Call("end_processes");
}

bool JobResources::Release(absl::FunctionRef<void(std::string_view)> log) {
  const size_t routines_left = EndRoutines();
  if (routines_left > 0) {
    log(absl::StrCat("treadle: ", routines_left, " routine(s) did not stop when the job ended\n"));
  }
  const bool threads_left = Call("release");
  py::object held;  // Let go outside the lock.
  const MutexLock lock(mutex_);
  released_ = true;
  held = std::move(held_);
  return threads_left || routines_left > 0;
}

}  // namespace treadle::engine
