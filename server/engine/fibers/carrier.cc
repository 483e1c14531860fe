#include "server/engine/fibers/carrier.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "server/engine/fibers/carrier_pool.h"
#include "server/engine/fibers/fiber_group.h"
#include "server/engine/fibers/native_frames.h"
#include "server/engine/fibers/spin.h"
#include "server/posix/fd.h"

namespace treadle::engine::fibers {
namespace {

using concurrent::Clock;
using concurrent::Deadline;

constexpr uint64_t kRoundsBetweenPolls = 32;
constexpr int kPausesForInbox = 128;

thread_local Carrier* this_carrier = nullptr;

}  // namespace

Carrier::Carrier(Engine& engine, CarrierPool& carrier_pool, size_t number)
    : carrier_pool_(carrier_pool), number_(number), lease_(engine, number) {
  StartPythonThread(absl::StrCat("carrier-", number), [this] { Run(); });
}

void Carrier::Run() {
  this_carrier = this;
  pthread_getcpuclockid(pthread_self(), &cpu_clock_);
  switcher_.emplace();
  for (uint64_t round = 0, ticks = 0;; ++round) {
    const bool ticked = ticks != ticks_;
    if (ticked) {
      ticks = ticks_;
      const py::gil_scoped_release safepoint;
      lease_.ReleaseIfContended();
    }
    Gather(ticked || round % kRoundsBetweenPolls == 0);
    if (HasWork()) {
      RunRound();
    } else {
      AwaitWork();
    }
  }
}

void Carrier::Gather(bool thorough) {
  if (inbox_ != nullptr) {
    const auto before = std::ssize(ready_);
    for (Fiber* it = inbox_.exchange(nullptr); it != nullptr; it = it->next_in_inbox_) {
      ready_.push_back(it);
    }
    std::reverse(ready_.begin() + before, ready_.end());
  }
  if (!alarms_.empty()) {
    const Deadline now = Clock::now();
    while (!alarms_.empty() && alarms_.begin()->first <= now) {
      alarms_.extract(alarms_.begin()).value().second->Wake();
    }
  }
  if (poller_.watching() && (thorough || ready_.empty())) poller_.Poll(Deadline::min());
  ready_.insert(ready_.end(), yielded_.begin(), yielded_.end());
  yielded_.clear();
}

// Those that are ready, and then those that are new. A tick cuts either part short, but the new
// ones get their share of time even so.
void Carrier::RunRound() {
  uint64_t ticks = ticks_;
  for (size_t left = ready_.size(); left > 0 && ticks == ticks_; --left) {
    Fiber& fiber = *ready_.front();
    ready_.pop_front();
    RunFiber(fiber);
  }
  ticks = ticks_;
  for (size_t left = unstarted_count_; left > 0 && ticks == ticks_; --left) {
    EnsureSlot();
    MutexLock lock(mutex_);
    if (unstarted_.empty()) break;
    Fiber& fiber = *unstarted_.front();
    unstarted_.pop_front();
    unstarted_count_.store(unstarted_.size(), std::memory_order_relaxed);
    lock.unlock();
    RunFiber(fiber);
  }
}

void Carrier::RunFiber(Fiber& fiber) {
  EnsureSlot();
  const RoutineGroup::Owner& owner = fiber.fiber_group().owner();
  lease_.BeginWork(owner.job, owner.priority, fiber.item_plus_one(), fiber.deadline_ns());
  const uint64_t switches = switches_.load(std::memory_order_relaxed);
  switches_.store(switches + 1, std::memory_order_release);
  const bool finished = fiber.Resume(*this);
  switches_.store(switches + 2, std::memory_order_release);
  lease_.EndWork();
  if (finished) FiberGroup::Destroy(fiber);
}

void Carrier::Observe(Fiber* fiber) {
  const MutexLock lock(observed_mutex_);
  observed_ = fiber;
}

void Carrier::EnsureSlot() {
  if (lease_.held()) return;
  lease_.Acquire();
  carrier_pool_.WakeMonitor();
}

void Carrier::AwaitWork() {
  // An answer from another carrier comes sooner than all that follows would take. Routines that are
  // being started are left to pile up meanwhile: taking each as it comes slows their starter.
  for (int i = 0; i < kPausesForInbox; ++i) {
    if (inbox_ != nullptr) return;
    concurrent::Relax();
  }
  const py::gil_scoped_release detached;
  others_switches_.clear();
  for (const auto& other : carrier_pool_.carriers()) others_switches_.push_back(other->switches_);
  if (Spin()) return;
  // Only from one that has been in the same fiber all the while: what is placed should stay spread.
  for (size_t i = 0; i < others_switches_.size(); ++i) {
    Carrier& other = *carrier_pool_.carriers()[i];
    if (other.switches_ % 2 == 0 || other.switches_ != others_switches_[i]) continue;
    for (Fiber* fiber : other.TakeUnstarted(0.5)) fiber->fiber_group().Place(*fiber, *this);
    if (HasWork()) return;
  }
  lease_.Release();
  asleep_ = true;
  if (!HasWork()) poller_.Poll(alarms_.empty() ? concurrent::kNever : alarms_.begin()->first);
  asleep_ = false;
}

// Returns whether there is something to do.
bool Carrier::Spin() {
  return SpinUntil([this] { return HasWork(); },
                   [this](Deadline now) {
                     if (poller_.watching()) poller_.Poll(Deadline::min());
                     return !alarms_.empty() && alarms_.begin()->first <= now;
                   });
}

void Carrier::Post(Fiber& fiber) {
  if (const MutexLock lock(mutex_); true) {
    unstarted_.push_back(&fiber);
    unstarted_count_ = unstarted_.size();
  }
  Wake();
}

std::vector<Fiber*> Carrier::TakeUnstarted(double share) {
  if (unstarted_count_ == 0) return {};
  const MutexLock lock(mutex_);
  const auto end = unstarted_.begin() + std::lround(share * unstarted_.size());
  std::vector<Fiber*> taken(unstarted_.begin(), end);
  unstarted_.erase(unstarted_.begin(), end);
  unstarted_count_ = unstarted_.size();
  return taken;
}

void Carrier::MakeReady(Fiber& fiber) {
  if (this_carrier == this) return ready_.push_back(&fiber);
  fiber.next_in_inbox_ = nullptr;
  while (!inbox_.compare_exchange_weak(fiber.next_in_inbox_, &fiber)) {
  }
  Wake();
}

bool Carrier::Wake() {
  if (!asleep_ || !asleep_.exchange(false)) return false;
  poller_.Wake();
  return true;
}

Carrier::Status Carrier::Inspect() {
  if (lease_.idle()) return Status::kIdle;
  ++ticks_;
  const uint64_t switches = switches_;
  if (std::exchange(switches_seen_, switches) != switches || switches % 2 == 0) {
    cpu_seen_ns_ = 0;
    return Status::kMoving;
  }
  if (!visit_pending_.exchange(true)) switcher_->RequestVisit(&Preempt, this);
  if (IsBlocked()) lease_.Revoke();
  if (const MutexLock lock(observed_mutex_); observed_ != nullptr) observed_->OnHeldUp();
  if (stalled()) return Status::kStalled;
  return unstarted_count_ > 0 ? Status::kHeldUp : Status::kMoving;
}

// Whether it has had next to no CPU since the last call, and not for want of a core.
bool Carrier::IsBlocked() {
  timespec time{};
  clock_gettime(cpu_clock_, &time);
  const int64_t cpu_ns = (time.tv_sec * 1'000'000'000) + time.tv_nsec;
  if (cpu_ns - std::exchange(cpu_seen_ns_, cpu_ns) > 500'000 || stalled()) return false;
  if (lease_.IsCollecting()) return false;
  const auto status =
      posix::ReadFile(absl::StrCat("/proc/self/task/", lease_.kernel_thread_id(), "/stat"));
  return status.ok() && status->find(") R ") == std::string::npos;
}

void Carrier::Preempt(void* carrier) {
  auto& self = *static_cast<Carrier*>(carrier);
  self.visit_pending_ = false;
  Fiber* fiber = Fiber::Current();
  if (fiber == nullptr || this_carrier != &self || self.lease_.IsCollecting()) return;
  if (fiber->GivesUp()) {
    fiber->AcknowledgeInterrupt();
    self.lease_.InterruptWork();
  }
  if (OnlyPythonIsOnTheStack()) fiber->Yield();
}

}  // namespace treadle::engine::fibers
