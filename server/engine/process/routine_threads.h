// Routines and coroutines in a Python with the GIL, where each has a plain thread.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>

#include "server/concurrent/channel.h"
#include "server/engine/core/job_resources.h"

namespace treadle::engine::process {

// Those of one job, or of one task of a lane. Any attached thread may call any method, and the GIL
// guards the members.
class RoutineThreads final : public RoutineGroup,
                             public std::enable_shared_from_this<RoutineThreads> {
 public:
  struct Thread {
    // Null on any other.
    static Thread* Current();

    uint64_t python_id = 0;  // Zero unless it is running.
    // Set during a wait that ends for `is_interrupted`, and so needs no exception from outside.
    concurrent::Waiter* waiter = nullptr;
    std::atomic<bool> is_interrupted = false;
  };

  static constexpr size_t kMaxThreads = 10'000;

  // That of the running code's job. Throws if there is none.
  static std::shared_ptr<RoutineThreads> Current();

  explicit RoutineThreads(const Owner& owner) : owner_(owner) {}

  const Owner& owner() const { return owner_; }
  size_t size() const override { return size_; }
  bool ended() const override { return ended_; }

  // If it throws, `body` never runs. An exception is set when `body` is called if the thread has
  // been interrupted by then.
  void Start(std::function<void()> body);
  void Interrupt() override { Interrupt(/*by_force=*/true); }
  size_t End() override;

 private:
  // Without force, a thread is interrupted only in its next wait.
  void Interrupt(bool by_force);

  const Owner owner_;
  std::atomic<size_t> size_ = 0;
  std::atomic<bool> ended_ = false;
  std::set<std::shared_ptr<Thread>> threads_;
  concurrent::Channel<std::monostate> emptied_{1};
};

}  // namespace treadle::engine::process
