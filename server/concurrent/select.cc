#include "server/concurrent/select.h"

#include <algorithm>
#include <random>

#include "absl/container/inlined_vector.h"

namespace treadle::concurrent {

namespace {

// Apart, since a std::random_device would take 5 KB of every waiting fiber's stack.
[[gnu::noinline]] uint32_t Seed() { return std::random_device{}(); }

}  // namespace

void LockSoon(std::mutex& mutex) {
  // Even the first pause lets the holder do several operations while it has the cache line.
  for (int pauses = 32; pauses <= 256; pauses *= 2) {
    if (mutex.try_lock()) return;
    for (int i = 0; i < pauses; ++i) Relax();
  }
  mutex.lock();
}

// One call of Select. It holds the mutexes of all its cases, taken in address order, whenever it
// is not parked; so it sees them at one instant, and cannot pair with itself.
class Selection {
 public:
  explicit Selection(std::span<Case* const> cases) {
    for (Case* option : cases) {
      if (option == nullptr) continue;
      cases_.push_back(option);
      mutexes_.push_back(&option->mutex_);
    }
    if (cases_.size() > 1) {
      thread_local std::minstd_rand random(Seed());
      std::ranges::shuffle(cases_, random);
      std::ranges::sort(mutexes_);
      mutexes_.erase(std::ranges::unique(mutexes_).begin(), mutexes_.end());
    }
    Lock();
  }
  ~Selection() { Unlock(); }
  Selection(const Selection&) = delete;
  Selection& operator=(const Selection&) = delete;

  Case* Run(Deadline deadline, Waiter& waiter) {
    while (true) {
      for (Case* option : cases_) {
        if (option->TryLocked()) return option;
      }
      if (deadline == Deadline::min()) return nullptr;
      if (deadline != kNever && Clock::now() >= deadline) return nullptr;
      if (waiter.GivesUp()) return nullptr;
      if (Case* claimed = Park(deadline, waiter)) return claimed;
    }
  }

 private:
  // Returns the case that another task completed meanwhile, if any.
  Case* Park(Deadline deadline, Waiter& waiter) {
    std::atomic<Case*> winner = nullptr;
    for (Case* option : cases_) {
      option->winner_ = &winner;
      option->waiter_ = &waiter;
      option->list_.Add(*option);
      deadline = std::min(deadline, option->ReadyAtLocked());
    }
    Unlock();
    waiter.Park(deadline);
    Lock();
    for (Case* option : cases_) option->list_.Remove(*option);
    return winner.load();
  }

  void Lock() {
    for (std::mutex* mutex : mutexes_) LockSoon(*mutex);
  }
  void Unlock() {
    for (std::mutex* mutex : mutexes_) mutex->unlock();
  }

  absl::InlinedVector<Case*, 8> cases_;
  absl::InlinedVector<std::mutex*, 8> mutexes_;
};

int Select(std::span<Case* const> cases, Deadline deadline, Waiter& waiter) {
  Case* chosen = Selection(cases).Run(deadline, waiter);
  if (chosen == nullptr) return kNoCase;
  return static_cast<int>(std::ranges::find(cases, chosen) - cases.begin());
}

void WaitList::Add(Case& waiting) {
  waiting.previous_ = last_;
  waiting.next_ = nullptr;
  (last_ != nullptr ? last_->next_ : first_) = &waiting;
  last_ = &waiting;
}

void WaitList::Remove(Case& waiting) {
  if (waiting.winner_ == nullptr) return;
  waiting.winner_ = nullptr;
  (waiting.previous_ != nullptr ? waiting.previous_->next_ : first_) = waiting.next_;
  (waiting.next_ != nullptr ? waiting.next_->previous_ : last_) = waiting.previous_;
}

Case* WaitList::Claim() {
  while (Case* oldest = first_) {
    Case* nobody = nullptr;
    const bool won = oldest->winner_->compare_exchange_strong(nobody, oldest);
    Remove(*oldest);
    if (won) {
      oldest->waiter_->Wake();
      return oldest;
    }
  }
  return nullptr;
}

void WaitList::ClaimAll() {
  while (first_ != nullptr) Claim();
}

void WaitList::WakeAll() {
  for (Case* waiting = first_; waiting != nullptr; waiting = waiting->next_) {
    waiting->waiter_->Wake();
  }
}

}  // namespace treadle::concurrent
