// Tasks that succeed or fail together, as in Go: the first error cancels the rest. Any thread may
// call any method.
//
//   ErrGroup group(context, /*limit=*/4);
//   for (const Url& url : urls) group.Go([&] { return Fetch(group.context(), url); });
//   absl::Status first_error = group.Wait();
//
// Go() gives each task a thread. A host with threads of its own, whose tasks may suspend and finish
// later, brackets each with Enter() and Leave() instead, and need not block in Wait().
#pragma once

#include <functional>
#include <mutex>
#include <variant>

#include "absl/status/status.h"
#include "server/concurrent/channel.h"
#include "server/concurrent/context.h"
#include "server/concurrent/wait_group.h"

namespace treadle::concurrent {

class ErrGroup {
 public:
  // At most `limit` tasks are unfinished at once; it must be at least 1.
  explicit ErrGroup(const Context& parent, size_t limit = kUnbounded);
  // Waits for the tasks.
  ~ErrGroup();
  ErrGroup(const ErrGroup&) = delete;
  ErrGroup& operator=(const ErrGroup&) = delete;

  // Ends with the parent, or with the first error as its cause.
  const Context& context() const { return context_; }

  // Runs `task` on a new thread, after waiting for room under the limit.
  void Go(std::function<absl::Status()> task);

  // Counts a task in. Enter() waits for room; TryEnter() returns false if there is none.
  void Enter();
  bool TryEnter();
  // Enter() for Select: if the case is chosen, call Entered().
  Channel<std::monostate>::Sending RoomCase() { return slots_.SendCase({}); }
  void Entered() { tasks_.Add(); }
  // Counts a task out. Returns whether it was the last.
  bool Leave(const absl::Status& outcome);

  // Waits for the tasks, and returns the first error.
  absl::Status Wait();
  // A case for Select, ready when no task is unfinished.
  WaitGroup::Emptying EmptyCase() { return tasks_.EmptyCase(); }

  // Tasks that are in stay, even if there are more of them than that.
  void SetLimit(size_t limit) { slots_.SetCapacity(limit); }
  size_t unfinished() const { return slots_.size(); }

 private:
  const Context context_;
  Channel<std::monostate> slots_;
  WaitGroup tasks_;

  std::mutex mutex_;
  absl::Status first_error_;
};

}  // namespace treadle::concurrent
