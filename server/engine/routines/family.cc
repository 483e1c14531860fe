#include "server/engine/routines/family.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/engine/job.h"
#include "server/engine/routines/binding.h"
#include "server/engine/routines/fleet.h"

namespace treadle::engine::routines {

using concurrent::Clock;

void Family::Start(std::unique_ptr<Fiber>& fiber) {
  if (TryStart(fiber, nullptr)) return;
  if (ended_) Throw("Interrupted", "the job has ended");
  Throw("LimitExceeded", absl::StrCat("too many routines: a job may have ", kMaxFibers,
                                      " at once; bound them with ErrGroup(limit=...)"));
}

bool Family::TryStart(std::unique_ptr<Fiber>& fiber, Carrier* wanted) {
  Fleet& fleet = Fleet::Of(host_);
  std::unique_lock lock(mutex_);
  if (ended_ || size_ >= kMaxFibers) return false;
  if (fleet_ == nullptr) by_carrier_.resize(host_.slots.size());
  fleet_ = &fleet;
  fiber->family_ = shared_from_this();
  fiber->heeded_ = interrupts_;
  LinkLocked(*fiber);
  size_.store(size_ + 1, std::memory_order_relaxed);
  ++arrivals_;
  Carrier& carrier = wanted != nullptr ? *wanted : ChooseLocked();
  ++by_carrier_[fiber->counted_on_ = carrier.number()];
  lock.unlock();
  carrier.Post(*fiber.release());
  return true;
}

// A fiber stays where it starts, and nothing says which will compute: so each job's are spread.
Carrier& Family::ChooseLocked() {
  const size_t turn = job_ + arrivals_;
  Carrier* best = nullptr;
  fleet_->ForEachInUse(turn, [&](Carrier& it) {
    if (best == nullptr || by_carrier_[it.number()] < by_carrier_[best->number()]) best = &it;
  });
  return best != nullptr ? *best : *fleet_->carriers()[turn % fleet_->width()];
}

void Family::Place(Fiber& fiber) {
  std::unique_lock lock(mutex_);
  Carrier& carrier = ChooseLocked();
  lock.unlock();
  Place(fiber, carrier);
}

void Family::Place(Fiber& fiber, Carrier& carrier) {
  if (const std::scoped_lock lock(mutex_); true) {
    --by_carrier_[fiber.counted_on_];
    ++by_carrier_[fiber.counted_on_ = carrier.number()];
  }
  carrier.Post(fiber);
}

void Family::Bury(Fiber& fiber) {
  const std::unique_ptr<Fiber> owned(&fiber);
  Family& family = fiber.family();
  const std::scoped_lock lock(family.mutex_);
  family.UnlinkLocked(fiber);
  --family.by_carrier_[fiber.counted_on_];
  family.size_.store(family.size_ - 1, std::memory_order_release);
  if (family.size_ > 0) return;
  if (std::exchange(family.lending_, false)) family.host_.tasks.SetLending(false);
  if (family.ended_) family.emptied_.TrySend({});
}

void Family::LinkLocked(Fiber& fiber) {
  fiber.younger_ = nullptr;
  fiber.older_ = std::exchange(youngest_, &fiber);
  if (fiber.older_ != nullptr) fiber.older_->younger_ = &fiber;
}

void Family::UnlinkLocked(Fiber& fiber) {
  (fiber.younger_ != nullptr ? fiber.younger_->older_ : youngest_) = fiber.older_;
  if (fiber.older_ != nullptr) fiber.older_->younger_ = fiber.younger_;
}

void Family::Interrupt() {
  const std::scoped_lock lock(mutex_);
  ++interrupts_;
  if (size_ > 0 && !std::exchange(lending_, true)) host_.tasks.SetLending(true);
  for (Fiber* fiber = youngest_; fiber != nullptr; fiber = fiber->older_) fiber->Wake();
}

size_t Family::End() {
  if (const std::scoped_lock lock(mutex_); true) ended_ = true;
  // The grace starts afresh as long as they keep ending: there may be very many.
  concurrent::Deadline until;
  for (size_t before = 0; size_ > 0; emptied_.Receive(Clock::now() + kCooperationTime)) {
    if (std::exchange(before, size_.load()) != size_) {
      until = Clock::now() + concurrent::Seconds(host_.settings.stop_grace_seconds / 2);
    } else if (Clock::now() >= until) {
      break;
    }
    Interrupt();
  }
  return size_;
}

Family::Stuck::Stuck(Family& family, const std::atomic<bool>& woken)
    : family_(family), woken_(woken) {
  const std::scoped_lock lock(family.mutex_);
  family.stuck_.push_back(&woken);
  ++family.arrivals_;
}

Family::Stuck::~Stuck() {
  const std::scoped_lock lock(family_.mutex_);
  std::erase(family_.stuck_, &woken_);
}

std::optional<uint64_t> Family::Census(size_t workers) {
  const std::scoped_lock lock(mutex_);
  if (stuck_.size() < workers) return std::nullopt;
  if (std::ranges::any_of(stuck_, [](const auto* woken) { return woken->load(); })) {
    return std::nullopt;
  }
  uint64_t moves = 0;
  for (Fiber* fiber = youngest_; fiber != nullptr; fiber = fiber->older_) {
    if (fiber->state_ != Fiber::State::kParked || !fiber->waits_on_kin_) {
      // It is likely to be the one next time too.
      UnlinkLocked(*fiber);
      LinkLocked(*fiber);
      return std::nullopt;
    }
    moves += fiber->parks_;
  }
  return (arrivals_ << 40) + (size_ << 20) + moves;
}

py::list Family::CallRoll() {
  const auto call = std::make_shared<RollCall>();
  if (const std::scoped_lock lock(mutex_); roll_call_.expired()) {
    roll_call_ = call;
    for (Fiber* fiber = youngest_; fiber != nullptr; fiber = fiber->older_) {
      call->unanswered.Add();
      fiber->must_answer_ = true;
      fiber->Wake();
    }
  }
  call->unanswered.Wait(Clock::now() + std::chrono::seconds(5));
  return call->stacks;
}

void Family::AnswerRollCall() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<RollCall> call = roll_call_.lock();
  lock.unlock();
  if (call == nullptr) return;
  Unraisable([&] { call->stacks.append(CallPython("stack_here")); });
  call->unanswered.TryDone();
}

}  // namespace treadle::engine::routines
