#include "server/engine/core/slot_lease.h"

#include "server/engine/core/worker.h"

namespace treadle::engine {

SlotLease::Terms SlotLease::TermsOf(Engine& engine) {
  return {.slots = engine.config.workers(),
          .leases = engine.page.slots().size() - engine.config.workers(),
          .stop_grace_seconds = engine.config.stop_grace_seconds()};
}

void SlotLease::SetExtraSlot(Engine& engine, bool extra) { engine.dispatcher.SetLending(extra); }

SlotLease::SlotLease(Engine& engine, size_t number)
    : engine_(engine), slot_(engine.page.slots()[engine.config.workers() + number]) {}

void SlotLease::Acquire() {
  const Detached detached;
  Release();
  engine_.dispatcher.Reclaim(concurrent::Context(), Dispatcher::Holder::kLease);
  if (!spans_) spans_.emplace(engine_.page.header());
  spans_->SetSlot(slot_);
  state_ = State::kHeld;
}

void SlotLease::Release() {
  if (idle()) return;
  spans_->End();
  slot_.job = job_ = 0;
  if (state_.exchange(State::kIdle) == State::kHeld) engine_.dispatcher.ReleaseLease();
  slot_.stalled = 0;
}

void SlotLease::ReleaseIfContended() {
  if (engine_.dispatcher.IsLeaseContended(priority_)) Release();
}

void SlotLease::Revoke() {
  if (State held = State::kHeld; !state_.compare_exchange_strong(held, State::kRevoked)) return;
  slot_.stalled = 1;
  engine_.dispatcher.ReleaseLease();
}

bool SlotLease::IsCollecting() const { return engine_.page.header().collecting != 0; }

void SlotLease::SwitchToJob(uint64_t job, int priority) {
  priority_ = priority;
  spans_->Begin(job, v1::PHASE_MAP);
  slot_.job = job_ = job;
}

void LendWorkerSlot() {
  if (Worker* worker = Worker::Current()) worker->Lend();
}

void WaitOnWorker(absl::FunctionRef<void()> wait, bool give_up) {
  if (give_up && Worker::Current()->WaitWithoutSlot(wait)) return;
  const auto asleep = SpanWriter::ScopedPhase::Sleep();
  const py::gil_scoped_release detached;
  wait();
}

uint64_t WorkerItemPlusOne() {
  return Worker::Current() != nullptr ? Worker::Current()->item_plus_one() : 0;
}

}  // namespace treadle::engine
