#include "server/engine/fibers/fiber_group.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/engine/core/slot_lease.h"
#include "server/engine/fibers/carrier_pool.h"
#include "server/engine/routines/binding.h"

namespace treadle::engine::fibers {

using concurrent::Clock;

void FiberGroup::Start(std::unique_ptr<Fiber>& fiber) {
  if (TryStart(fiber, nullptr)) return;
  if (ended_) Throw(InterruptedType(), "the job has ended");
  Throw(kTreadle.Get("LimitExceeded"),
        absl::StrCat("too many routines: a job may have ", kMaxFibers,
                     " at once; bound them with ErrGroup(limit=...)"));
}

bool FiberGroup::TryStart(std::unique_ptr<Fiber>& fiber, Carrier* wanted) {
  CarrierPool& carrier_pool = CarrierPool::Of(owner_.engine);
  MutexLock lock(mutex_);
  if (ended_ || size_ >= kMaxFibers) return false;
  if (carrier_pool_ == nullptr) by_carrier_.resize(carrier_pool.capacity());
  carrier_pool_ = &carrier_pool;
  fiber->fiber_group_ = shared_from_this();
  fiber->acknowledged_ = interrupts_;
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
Carrier& FiberGroup::ChooseLocked() {
  const size_t turn = owner_.job + arrivals_;
  const uint32_t* const counts = by_carrier_.data();
  Carrier* best = nullptr;
  carrier_pool_->ForEachInUse(turn, [&](Carrier& it) {
    if (best == nullptr || counts[it.number()] < counts[best->number()]) best = &it;
  });
  return best != nullptr ? *best : *carrier_pool_->carriers()[turn % carrier_pool_->width()];
}

void FiberGroup::Place(Fiber& fiber) {
  MutexLock lock(mutex_);
  Carrier& carrier = ChooseLocked();
  lock.unlock();
  Place(fiber, carrier);
}

void FiberGroup::Place(Fiber& fiber, Carrier& carrier) {
  if (const MutexLock lock(mutex_); true) {
    --by_carrier_[fiber.counted_on_];
    ++by_carrier_[fiber.counted_on_ = carrier.number()];
  }
  carrier.Post(fiber);
}

void FiberGroup::Destroy(Fiber& fiber) {
  const std::unique_ptr<Fiber> owned(&fiber);
  FiberGroup& group = fiber.fiber_group();
  const MutexLock lock(group.mutex_);
  group.UnlinkLocked(fiber);
  --group.by_carrier_[fiber.counted_on_];
  group.size_.store(group.size_ - 1, std::memory_order_release);
  if (group.size_ > 0) return;
  if (std::exchange(group.has_extra_slot_, false))
    SlotLease::SetExtraSlot(group.owner_.engine, false);
  if (group.ended_) group.emptied_.TrySend({});
}

void FiberGroup::LinkLocked(Fiber& fiber) {
  fiber.newer_ = nullptr;
  fiber.older_ = std::exchange(newest_, &fiber);
  if (fiber.older_ != nullptr) fiber.older_->newer_ = &fiber;
}

void FiberGroup::UnlinkLocked(Fiber& fiber) {
  (fiber.newer_ != nullptr ? fiber.newer_->older_ : newest_) = fiber.older_;
  if (fiber.older_ != nullptr) fiber.older_->newer_ = fiber.newer_;
}

void FiberGroup::Interrupt() {
  const MutexLock lock(mutex_);
  ++interrupts_;
  if (size_ > 0 && !std::exchange(has_extra_slot_, true))
    SlotLease::SetExtraSlot(owner_.engine, true);
  for (Fiber* fiber = newest_; fiber != nullptr; fiber = fiber->older_) fiber->Wake();
}

size_t FiberGroup::End() {
  if (const MutexLock lock(mutex_); true) ended_ = true;
  // The grace starts afresh as long as they keep ending: there may be very many.
  concurrent::Deadline until;
  for (size_t before = 0; size_ > 0; emptied_.Receive(Clock::now() + kCooperationTime)) {
    if (std::exchange(before, size_.load()) != size_) {
      until = Clock::now() +
              concurrent::Seconds(SlotLease::TermsOf(owner_.engine).stop_grace_seconds / 2);
    } else if (Clock::now() >= until) {
      break;
    }
    Interrupt();
  }
  return size_;
}

FiberGroup::Stuck::Stuck(FiberGroup& group, const std::atomic<bool>& woken)
    : fiber_group_(group), woken_(woken) {
  const MutexLock lock(group.mutex_);
  group.stuck_.push_back(&woken);
  ++group.arrivals_;
}

FiberGroup::Stuck::~Stuck() {
  const MutexLock lock(fiber_group_.mutex_);
  std::erase(fiber_group_.stuck_, &woken_);
}

std::optional<uint64_t> FiberGroup::StuckFingerprint(size_t workers) {
  const MutexLock lock(mutex_);
  if (stuck_.size() < workers) return std::nullopt;
  if (std::ranges::any_of(stuck_, [](const auto* woken) { return woken->load(); })) {
    return std::nullopt;
  }
  uint64_t moves = 0;
  for (Fiber* fiber = newest_; fiber != nullptr; fiber = fiber->older_) {
    if (fiber->state_ != Fiber::State::kParked || !fiber->wait_is_job_local_) {
      // It is likely to be the one next time too.
      UnlinkLocked(*fiber);
      LinkLocked(*fiber);
      return std::nullopt;
    }
    moves += fiber->parks_;
  }
  return (arrivals_ << 40) + (size_ << 20) + moves;
}

py::list FiberGroup::CollectStacks() {
  const auto request = std::make_shared<StackRequest>();
  if (const MutexLock lock(mutex_); stack_request_.expired()) {
    stack_request_ = request;
    for (Fiber* fiber = newest_; fiber != nullptr; fiber = fiber->older_) {
      request->unanswered.Add();
      fiber->must_report_stack_ = true;
      fiber->Wake();
    }
  }
  request->unanswered.Wait(Clock::now() + std::chrono::seconds(5));
  return request->stacks;
}

void FiberGroup::ReportStack() {
  MutexLock lock(mutex_);
  const std::shared_ptr<StackRequest> request = stack_request_.lock();
  lock.unlock();
  if (request == nullptr) return;
  Unraisable([&] { request->stacks.append(kReports.Call("stack_here")); });
  request->unanswered.TryDone();
}

}  // namespace treadle::engine::fibers
