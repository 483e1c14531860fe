#include "server/engine/belongings.h"

#include "absl/strings/str_cat.h"
#include "server/engine/job.h"
#include "server/engine/routines/family.h"
#include "server/engine/worker.h"

namespace treadle::engine {

py::object Belongings::Get() {
  const std::scoped_lock lock(mutex_);
  if (released_) return py::none();
  if (!held_) held_ = CallPython("Belongings");
  return held_;
}

std::shared_ptr<routines::Family> Belongings::FamilyFor(const Job& job) {
  const std::scoped_lock lock(family_mutex_);
  if (owned_family_ == nullptr) {
    owned_family_ =
        std::make_shared<routines::Family>(job.host(), job.id(), job.options().priority(), this);
    if (ending_) owned_family_->End();
    family_ = owned_family_.get();
  }
  return owned_family_;
}

bool Belongings::HasRoutines() const {
  const routines::Family* family = family_;
  return family != nullptr && family->size() > 0;
}

void Belongings::NoteThread() {
  threaded_ = true;
  if (Worker* worker = Worker::Current()) worker->Lend();
}

void Belongings::Finish() {
  const auto call = [this](const char* method) {
    std::unique_lock lock(mutex_);
    const py::object held = held_;
    lock.unlock();
    if (held) held.attr(method)();
  };
  call("finish");
  if (family_ == nullptr) return;
  EndRoutines();
  call("raise_uncollected");
}

size_t Belongings::EndRoutines() {
  if (const std::scoped_lock lock(family_mutex_); true) ending_ = true;
  routines::Family* family = family_;
  if (family == nullptr) return 0;
  if (family->ended()) return family->size();
  if (Worker* worker = Worker::Current()) worker->Lend();
  if (HasRoutines()) {
    Get();
    Call("stop_routines");
  }
  return family->End();
}

void Belongings::InterruptRoutines() {
  if (routines::Family* family = family_) family->Interrupt();
}

bool Belongings::Release(absl::FunctionRef<void(std::string_view)> log) {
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
