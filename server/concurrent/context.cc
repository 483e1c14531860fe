#include "server/concurrent/context.h"

#include <algorithm>
#include <list>
#include <utility>

namespace treadle::concurrent {

// A Select may hold the mutexes of several nodes, in address order; so nothing else holds two.
struct Context::Node {
  Node(std::shared_ptr<Node> parent, Deadline deadline)
      : parent(std::move(parent)), deadline(deadline) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  ~Node() {
    if (parent == nullptr) return;
    const std::scoped_lock lock(parent->mutex);
    parent->children.erase(place);
  }

  bool Expired() const { return deadline != kNever && Clock::now() >= deadline; }

  void Cancel(const absl::Status& why) {
    std::list<std::weak_ptr<Node>> heirs;
    {
      const std::scoped_lock lock(mutex);
      if (cancelled) return;
      cause = Expired() ? absl::DeadlineExceededError("deadline exceeded") : why;
      cancelled = true;
      waiting.ClaimAll();
      heirs = children;
    }
    for (const std::weak_ptr<Node>& heir : heirs) {
      if (const std::shared_ptr<Node> child = heir.lock()) child->Cancel(why);
    }
  }

  const std::shared_ptr<Node> parent;
  const Deadline deadline;
  std::list<std::weak_ptr<Node>>::iterator place;  // In the parent's children.

  std::mutex mutex;
  std::atomic<bool> cancelled = false;
  absl::Status cause;  // Constant once `cancelled` is set.
  std::list<std::weak_ptr<Node>> children;
  WaitList waiting;
};

Context::Ending::Ending(std::shared_ptr<Node> node)
    : Case(node->mutex, node->waiting), node_(std::move(node)) {}

bool Context::Ending::TryLocked() { return node_->cancelled || node_->Expired(); }

Deadline Context::Ending::ReadyAtLocked() const { return node_->deadline; }

Context::Context() : node_(std::make_shared<Node>(nullptr, kNever)) {}

Context Context::WithDeadline(Deadline deadline) const {
  auto child = std::make_shared<Node>(node_, std::min(deadline, node_->deadline));
  const std::scoped_lock lock(node_->mutex);
  child->place = node_->children.insert(node_->children.end(), child);
  child->cause = node_->cause;
  child->cancelled = node_->cancelled.load();
  return Context(std::move(child));
}

void Context::Cancel(const absl::Status& cause) const { node_->Cancel(cause); }

bool Context::Done() const { return node_->cancelled || node_->Expired(); }

absl::Status Context::Err() const {
  if (!Done()) return absl::OkStatus();
  Cancel();  // Records an expiry, if that is what ended it.
  return node_->cause;
}

Deadline Context::deadline() const { return node_->deadline; }

bool Context::Wait(Deadline deadline) const {
  Ending done = DoneCase();
  return Select({&done}, deadline) != kNoCase;
}

}  // namespace treadle::concurrent
