// The scope of an eager map's items. Each is an executor's task, so what it starts is its own, and
// ends with it, as in a lane.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string_view>

#include "server/engine/core/scope.h"

namespace treadle::engine {

class EagerScope final : public Scope {
 public:
  using Scope::Scope;

  void BeginTask() { in_task_ = true; }
  // Comes when a task's function has returned. Throws what JobResources::Finish() does.
  void FinishTask() {
    if (JobResources* used = current_) used->Finish();
  }
  // Comes after each task.
  void EndTask(bool was_stopped) {
    JobResources* used = nullptr;
    if (const std::scoped_lock lock(mutex_); true) {
      in_task_ = false;
      used = current_;
    }
    if (used == nullptr) return;
    const bool threads_left = used->Release([this](std::string_view text) { Write(text); });
    if ((threads_left && was_stopped) || used->HasRoutines()) job->NoteStrayThreads();
    current_ = nullptr;
  }

  JobResources& resources() override {
    const std::scoped_lock lock(mutex_);
    if (current_ == nullptr && in_task_) current_ = &all_.emplace_back();
    JobResources* used = current_;
    return used != nullptr ? *used : job->resources();
  }
  size_t Tasks() override { return 1; }
  void OnInterrupt(uint64_t /*item*/, bool /*late*/) override {
    JobResources* used = current_;
    if (used == nullptr) return;
    if (std::exchange(interrupted_, used) != used) used->InterruptRoutines();
    used->EndProcesses();
  }

 private:
  std::mutex mutex_;
  std::deque<JobResources> all_;  // A routine that will not stop still refers to its task's.
  std::atomic<bool> in_task_ = false;
  std::atomic<JobResources*> current_ = nullptr;
  JobResources* interrupted_ = nullptr;  // The watchdog's.
};

}  // namespace treadle::engine
