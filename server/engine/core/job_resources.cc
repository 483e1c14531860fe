#include "server/engine/core/job_resources.h"

#include "absl/strings/str_cat.h"
#include "server/engine/core/job.h"
#include "server/engine/core/worker.h"
#include "server/engine/fibers/fiber_group.h"

namespace treadle::engine {

py::object JobResources::Get() {
  const std::scoped_lock lock(mutex_);
  if (released_) return py::none();
  if (!held_) held_ = CallPython("Belongings");
  return held_;
}

std::shared_ptr<fibers::FiberGroup> JobResources::FiberGroupFor(const Job& job) {
  const std::scoped_lock lock(fiber_group_mutex_);
  if (owned_fiber_group_ == nullptr) {
    owned_fiber_group_ = std::make_shared<fibers::FiberGroup>(job.engine(), job.id(),
                                                              job.options().priority(), this);
    if (ending_) owned_fiber_group_->End();
    fiber_group_ = owned_fiber_group_.get();
  }
  return owned_fiber_group_;
}

bool JobResources::HasRoutines() const {
  const fibers::FiberGroup* fiber_group = fiber_group_;
  return fiber_group != nullptr && fiber_group->size() > 0;
}

void JobResources::NoteThread() {
  threaded_ = true;
  if (Worker* worker = Worker::Current()) worker->Lend();
}

void JobResources::Finish() {
  const auto call = [this](const char* method) {
    std::unique_lock lock(mutex_);
    const py::object held = held_;
    lock.unlock();
    if (held) held.attr(method)();
  };
  call("finish");
  if (fiber_group_ == nullptr) return;
  EndRoutines();
  call("raise_uncollected");
}

size_t JobResources::EndRoutines() {
  if (const std::scoped_lock lock(fiber_group_mutex_); true) ending_ = true;
  fibers::FiberGroup* fiber_group = fiber_group_;
  if (fiber_group == nullptr) return 0;
  if (fiber_group->ended()) return fiber_group->size();
  if (Worker* worker = Worker::Current()) worker->Lend();
  if (HasRoutines()) {
    Get();
    Call("stop_routines");
  }
  return fiber_group->End();
}

void JobResources::InterruptRoutines() {
  if (fibers::FiberGroup* fiber_group = fiber_group_) fiber_group->Interrupt();
}

bool JobResources::Release(absl::FunctionRef<void(std::string_view)> log) {
  const size_t routines_left = EndRoutines();
  if (routines_left > 0) {
    log(absl::StrCat("treadle: ", routines_left, " routine(s) did not stop when the job ended\n"));
  }
  const bool threads_left = Call("release");
  py::object held;  // Let go outside the lock.
  const std::scoped_lock lock(mutex_);
  released_ = true;
  held = std::move(held_);
  return threads_left || routines_left > 0;
}

}  // namespace treadle::engine
