// The scope of a lane's task, which has its own id, context, output and resources. Making one
// costs more than a small task does, so it serves task after task until one makes use of it.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "server/engine/core/scope.h"
#include "server/engine/lane/lane.h"

namespace treadle::engine {

class TaskScope final : public Scope {
 public:
  explicit TaskScope(Lane& lane)
      : Scope(lane.job().shared_from_this(), lane.job().context().WithCancel(),
              /*has_items=*/false),
        lane_(lane.weak_from_this()) {}

  void Begin(uint64_t task) { task_.store(task, std::memory_order_relaxed); }
  // It needs no interpreter.
  void Cancel(concurrent::Deadline now) {
    NoteUse();
    stop_.Ask(now);
  }
  const StopSequence& stop() const { return stop_; }
  bool used() const { return used_.load(std::memory_order_relaxed); }
  // Returns whether threads are left running.
  bool End() {
    const bool threads_left = resources_.Release([this](std::string_view text) { Write(text); });
    over_ = true;
    return threads_left;
  }

  void NoteUse() override { used_ = true; }
  std::string Id() override {
    const std::shared_ptr<Lane> lane = lane_.lock();
    return lane == nullptr ? Scope::Id()
                           : lane->helper().attr("id_of")(task_.load()).cast<std::string>();
  }
  bool Write(std::string_view text) override {
    const std::shared_ptr<Lane> lane = over_ ? nullptr : lane_.lock();
    if (lane != nullptr) lane->Print(task_, text);
    return lane != nullptr;
  }
  JobResources& resources() override { return resources_; }
  size_t Tasks() override { return 1; }
  bool IsInterruptDue(concurrent::Deadline now, bool late) override {
    if (late && !context.Done()) Cancel(now);
    return stop_.IsInterruptDue(now) || job->stop().IsInterruptDue(now);
  }
  void OnInterrupt(uint64_t /*item*/, bool /*late*/) override { resources_.Interrupt(); }

 private:
  const std::weak_ptr<Lane> lane_;
  std::atomic<uint64_t> task_ = 0;
  std::atomic<bool> used_ = false;
  std::atomic<bool> over_ = false;
  StopSequence stop_{context};
  JobResources resources_;
};

}  // namespace treadle::engine
