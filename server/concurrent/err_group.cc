#include "server/concurrent/err_group.h"

#include <thread>
#include <utility>

#include "absl/log/check.h"

namespace treadle::concurrent {

ErrGroup::ErrGroup(const Context& parent, size_t limit)
    : context_(parent.WithCancel()), slots_(limit) {
  CHECK(limit > 0);
}

ErrGroup::~ErrGroup() { tasks_.Wait(); }

void ErrGroup::Go(std::function<absl::Status()> task) {
  Enter();
  // The task is destroyed before Leave(), after which what it captured may be gone.
  std::thread([this, task = std::move(task)]() mutable {
    const absl::Status outcome = std::exchange(task, nullptr)();
    Leave(outcome);
  }).detach();
}

void ErrGroup::Enter() {
  slots_.Send({});
  tasks_.Add();
}

bool ErrGroup::TryEnter() {
  if (!slots_.TrySend({})) return false;
  tasks_.Add();
  return true;
}

bool ErrGroup::Leave(const absl::Status& outcome) {
  if (!outcome.ok()) {
    const std::scoped_lock lock(mutex_);
    if (first_error_.ok()) {
      // A copy of its own: ThreadSanitizer cannot see the reference count of a shared status.
      first_error_ = absl::Status(outcome.code(), outcome.message());
      context_.Cancel(first_error_);
    }
  }
  slots_.TryReceive();
  return tasks_.Done();
}

absl::Status ErrGroup::Wait() {
  tasks_.Wait();
  const std::scoped_lock lock(mutex_);
  return first_error_;
}

}  // namespace treadle::concurrent
