// Waits for the first of several channel operations, as Go's `select` does.
//
//   auto job = jobs.ReceiveCase();
//   auto stop = context.DoneCase();
//   switch (Select({&job, &stop}, Clock::now() + 1s)) {
//     case 0: Run(*job.value); break;
//     case 1: return;
//     case kNoCase: Idle();
//   }
//
// Exactly one case happens, or none. Each of those that are ready is equally likely to be chosen.
#pragma once

#include <atomic>
#include <initializer_list>
#include <mutex>
#include <span>

#include "server/concurrent/waiter.h"

namespace treadle::concurrent {

inline constexpr int kNoCase = -1;

class Case;

// For a mutex that is held for nanoseconds, where a sleep in the kernel takes microseconds.
void LockSoon(std::mutex& mutex);

// Performs one of `cases` and returns its index, or returns kNoCase once `deadline` has passed.
// A null case is never ready. A case that is ready wins even over a deadline in the past.
int Select(std::span<Case* const> cases, Deadline deadline = kNever,
           Waiter& waiter = Waiter::Current());

inline int Select(std::initializer_list<Case*> cases, Deadline deadline = kNever) {
  return Select(std::span(cases.begin(), cases.size()), deadline);
}

// Select with a default: returns kNoCase rather than wait.
inline int TrySelect(std::initializer_list<Case*> cases) { return Select(cases, Deadline::min()); }

// The cases that are waiting for one thing, oldest first. Guarded by their mutex.
class WaitList {
 public:
  void Add(Case& waiting);
  // Does nothing if `waiting` has been claimed from the list.
  void Remove(Case& waiting);

  // Removes and wakes the oldest case whose Select is still undecided, or returns null. That Select
  // cannot return until the mutex is released, so the caller may still fill the case in.
  Case* Claim();
  void ClaimAll();
  // Has each case tried again, and asked again when it will be ready.
  void WakeAll();
  bool empty() const { return first_ == nullptr; }

 private:
  Case* first_ = nullptr;
  Case* last_ = nullptr;
};

// One operation that a Select may perform. It takes part in one Select at a time.
class Case {
 public:
  Case(const Case&) = delete;
  Case& operator=(const Case&) = delete;

 protected:
  // `mutex` guards both `list` and whatever the methods below touch.
  Case(std::mutex& mutex, WaitList& list) : mutex_(mutex), list_(list) {}
  ~Case() = default;

  // Performs the operation if that needs no waiting.
  virtual bool TryLocked() = 0;
  // From when on TryLocked() will succeed, though nobody has claimed the case.
  virtual Deadline ReadyAtLocked() const { return kNever; }

 private:
  friend class WaitList;
  friend class Selection;

  std::mutex& mutex_;
  WaitList& list_;

  // Set while the case is in `list_`.
  std::atomic<Case*>* winner_ = nullptr;
  Waiter* waiter_ = nullptr;
  Case* previous_ = nullptr;
  Case* next_ = nullptr;
};

}  // namespace treadle::concurrent
