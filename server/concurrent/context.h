// A node in a tree of cancellation and deadlines, as in Go. Copies refer to the same node, and any
// thread may call any method.
//
//   Context job;
//   Context step = job.WithDeadline(Clock::now() + 2s);
//   while (!step.Done()) Work();
//   return step.Err();
//
// Cancelling a context cancels its descendants, never its parent. Deadlines need no timer thread:
// whoever looks or waits consults the clock.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "server/concurrent/select.h"

namespace treadle::concurrent {

class Context {
  struct Node;

 public:
  class Ending final : public Case {
   private:
    friend Context;
    explicit Ending(std::shared_ptr<Node> node);
    bool TryLocked() override;
    Deadline ReadyAtLocked() const override;
    std::shared_ptr<Node> node_;
  };

  // A new root.
  Context();

  Context WithCancel() const { return WithDeadline(kNever); }
  // The child ends at `deadline` or with this context, whichever is first.
  Context WithDeadline(Deadline deadline) const;

  // Only the first cause counts. It must not be OK.
  void Cancel(const absl::Status& cause = absl::CancelledError()) const;

  // Cheap enough for inner loops: with no deadline, one atomic load.
  bool Done() const;
  // OK until it is done; then the cause, or DEADLINE_EXCEEDED.
  absl::Status Err() const;
  Deadline deadline() const;

  // Waits until it is done, or until `deadline`. Returns whether it is done.
  bool Wait(Deadline deadline = kNever) const;
  // A case for Select, ready once it is done.
  Ending DoneCase() const { return Ending(node_); }

 private:
  explicit Context(std::shared_ptr<Node> node) : node_(std::move(node)) {}

  std::shared_ptr<Node> node_;
};

}  // namespace treadle::concurrent
