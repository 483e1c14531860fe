#include "server/engine/routines/carrier.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "server/engine/crew.h"
#include "server/engine/routines/family.h"
#include "server/engine/routines/fleet.h"
#include "server/engine/routines/native_frames.h"
#include "server/engine/routines/spin.h"
#include "server/posix/fd.h"

namespace treadle::engine::routines {
namespace {

using concurrent::Clock;
using concurrent::Deadline;

constexpr uint64_t kRoundsBetweenPolls = 32;
constexpr int kPausesForMail = 128;

thread_local Carrier* this_carrier = nullptr;

}  // namespace

Carrier::Carrier(Host& host, Fleet& fleet, size_t number)
    : host_(host),
      fleet_(fleet),
      number_(number),
      slot_(host.slots[host.settings.workers + number]) {
  StartPythonThread(absl::StrCat("carrier-", number), [this] { Run(); });
}

void Carrier::Run() {
  this_carrier = this;
  pthread_getcpuclockid(pthread_self(), &cpu_clock_);
  loom_.emplace();
  trail_.emplace(host_.page);
  for (uint64_t round = 0, ticks = 0;; ++round) {
    const bool ticked = ticks != ticks_;
    if (ticked) {
      ticks = ticks_;
      const py::gil_scoped_release safepoint;
      if (host_.tasks.CarrierContended(priority_)) Stand();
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
  if (mail_ != nullptr) {
    const auto before = std::ssize(ready_);
    for (Fiber* it = mail_.exchange(nullptr); it != nullptr; it = it->earlier_mail_) {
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
    Step(fiber);
  }
  ticks = ticks_;
  for (size_t left = unstarted_count_; left > 0 && ticks == ticks_; --left) {
    if (seat_ != Seat::kHeld) Sit();
    std::unique_lock lock(mutex_);
    if (unstarted_.empty()) break;
    Fiber& fiber = *unstarted_.front();
    unstarted_.pop_front();
    unstarted_count_.store(unstarted_.size(), std::memory_order_relaxed);
    lock.unlock();
    Step(fiber);
  }
}

void Carrier::Step(Fiber& fiber) {
  if (seat_ != Seat::kHeld) Sit();
  Family& family = fiber.family();
  if (job_ != family.job()) {
    job_ = family.job();
    priority_ = family.priority();
    trail_->Begin(job_, v1::PHASE_MAP);
    slot_.job = job_;
  }
  slot_.item_plus_one.store(fiber.item_plus_one(), std::memory_order_relaxed);
  slot_.deadline.store(fiber.deadline_ns(), std::memory_order_release);
  const uint64_t switches = switches_.load(std::memory_order_relaxed);
  switches_.store(switches + 1, std::memory_order_release);
  const bool finished = fiber.Resume(*this);
  switches_.store(switches + 2, std::memory_order_release);
  slot_.deadline.store(0, std::memory_order_release);
  slot_.item_plus_one.store(0, std::memory_order_release);
  if (finished) Family::Bury(fiber);
}

void Carrier::Attend(Fiber* fiber) {
  const std::scoped_lock lock(attention_);
  attended_ = fiber;
}

void Carrier::Sit() {
  const py::gil_scoped_release detached;
  concurrent::ThreadWaiter waiter;
  const concurrent::Waiter::Scope scope(waiter);
  Stand();
  host_.tasks.Reclaim(concurrent::Context(), Dispatcher::Holder::kCarrier);
  trail_->Sit(slot_);
  seat_ = Seat::kHeld;
  fleet_.RouseOverseer();
}

void Carrier::Stand() {
  if (seat_ == Seat::kNone) return;
  trail_->Rest();
  slot_.job = job_ = 0;
  if (seat_.exchange(Seat::kNone) == Seat::kHeld) host_.tasks.ReleaseCarrier();
  slot_.stalled = 0;
}

void Carrier::AwaitWork() {
  // An answer from another carrier comes sooner than all that follows would take. Routines that are
  // being started are left to pile up meanwhile: taking each as it comes slows their starter.
  for (int i = 0; i < kPausesForMail; ++i) {
    if (mail_ != nullptr) return;
    concurrent::Relax();
  }
  const py::gil_scoped_release detached;
  others_switches_.clear();
  for (const auto& other : fleet_.carriers()) others_switches_.push_back(other->switches_);
  if (Spin()) return;
  // Only from one that has been in the same fiber all the while: what is placed should stay spread.
  for (size_t i = 0; i < others_switches_.size(); ++i) {
    Carrier& other = *fleet_.carriers()[i];
    if (other.switches_ % 2 == 0 || other.switches_ != others_switches_[i]) continue;
    for (Fiber* fiber : other.TakeUnstarted(0.5)) fiber->family().Place(*fiber, *this);
    if (HasWork()) return;
  }
  Stand();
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
  if (const std::scoped_lock lock(mutex_); true) {
    unstarted_.push_back(&fiber);
    unstarted_count_ = unstarted_.size();
  }
  Rouse();
}

std::vector<Fiber*> Carrier::TakeUnstarted(double share) {
  if (unstarted_count_ == 0) return {};
  const std::scoped_lock lock(mutex_);
  const auto end = unstarted_.begin() + std::lround(share * unstarted_.size());
  std::vector<Fiber*> taken(unstarted_.begin(), end);
  unstarted_.erase(unstarted_.begin(), end);
  unstarted_count_ = unstarted_.size();
  return taken;
}

void Carrier::MakeReady(Fiber& fiber) {
  if (this_carrier == this) return ready_.push_back(&fiber);
  fiber.earlier_mail_ = nullptr;
  while (!mail_.compare_exchange_weak(fiber.earlier_mail_, &fiber)) {
  }
  Rouse();
}

bool Carrier::Rouse() {
  if (!asleep_ || !asleep_.exchange(false)) return false;
  poller_.Rouse();
  return true;
}

Carrier::Finding Carrier::Inspect() {
  if (seat_ == Seat::kNone) return Finding::kIdle;
  ++ticks_;
  const uint64_t switches = switches_;
  if (std::exchange(switches_seen_, switches) != switches || switches % 2 == 0) {
    cpu_seen_ns_ = 0;
    return Finding::kMoving;
  }
  if (!visit_pending_.exchange(true)) loom_->RequestVisit(&Preempt, this);
  if (Seat held = Seat::kHeld; IsBlocked() && seat_.compare_exchange_strong(held, Seat::kStalled)) {
    slot_.stalled = 1;
    host_.tasks.ReleaseCarrier();
  }
  if (const std::scoped_lock lock(attention_); attended_ != nullptr) attended_->OnHeldUp();
  if (stalled()) return Finding::kStalled;
  return unstarted_count_ > 0 ? Finding::kHeldUp : Finding::kMoving;
}

// Whether it has had next to no CPU since the last call, and not for want of a core.
bool Carrier::IsBlocked() {
  timespec time{};
  clock_gettime(cpu_clock_, &time);
  const int64_t cpu_ns = (time.tv_sec * 1'000'000'000) + time.tv_nsec;
  if (cpu_ns - std::exchange(cpu_seen_ns_, cpu_ns) > 500'000 || stalled()) return false;
  if (host_.page.collecting != 0) return false;
  const auto status =
      posix::ReadFile(absl::StrCat("/proc/self/task/", slot_.thread.load(), "/stat"));
  return status.ok() && status->find(") R ") == std::string::npos;
}

void Carrier::Preempt(void* carrier) {
  auto& self = *static_cast<Carrier*>(carrier);
  self.visit_pending_ = false;
  Fiber* fiber = Fiber::Current();
  if (fiber == nullptr || this_carrier != &self || self.host_.page.collecting != 0) return;
  if (fiber->GivesUp()) {
    fiber->Heed();
    self.host_.NoteInterrupt();
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), Package().attr("Interrupted").ptr());
  }
  if (OnlyPythonIsOnTheStack()) fiber->Yield();
}

}  // namespace treadle::engine::routines
