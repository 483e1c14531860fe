#include "server/engine/fibers/fiber.h"

#include <pthread.h>
#include <unistd.h>

#include "server/engine/fibers/carrier.h"
#include "server/engine/fibers/fiber_group.h"
#include "server/engine/routines/binding.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif
#include "server/engine/core/slot_lease.h"

namespace treadle::engine::fibers {
namespace {

thread_local Fiber* running_fiber = nullptr;

// The pool has the stacks back.
struct NoAllocator {
  void deallocate(boost::context::stack_context& /*stack*/) {}
};

// Tells AddressSanitizer of each jump between stacks.
#ifdef __SANITIZE_ADDRESS__
thread_local const void* carrier_stack = nullptr;
thread_local size_t carrier_stack_size = 0;

struct Jump {
  void ToFiber(const Stack& to) {
    __sanitizer_start_switch_fiber(&fake_stack, to.native().data(), to.native().size());
  }
  void ToCarrier(bool for_good) {
    __sanitizer_start_switch_fiber(for_good ? nullptr : &fake_stack, carrier_stack,
                                   carrier_stack_size);
  }
  void OnFiber() {
    __sanitizer_finish_switch_fiber(fake_stack, &carrier_stack, &carrier_stack_size);
  }
  void OnCarrier() { __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr); }
  static void Reuse(const Stack& stack) {
    __asan_unpoison_memory_region(stack.native().last(4096).data(), 4096);
  }

  void* fake_stack = nullptr;
};
#else
struct Jump {
  void ToFiber(const Stack& /*to*/) {}
  void ToCarrier(bool /*for_good*/) {}
  void OnFiber() {}
  void OnCarrier() {}
  static void Reuse(const Stack& /*stack*/) {}
};
#endif

}  // namespace

Fiber::Fiber(size_t stack_bytes)
    : item_plus_one_(running_fiber != nullptr ? running_fiber->item_plus_one_
                                              : WorkerItemPlusOne()),
      stack_{.bytes = stack_bytes} {}

Fiber* Fiber::Current() { return running_fiber; }

bool Fiber::Resume(Carrier& carrier) {
  if (carrier_ == nullptr) {
    carrier_ = &carrier;
    const std::optional<Stack> stack = carrier.stacks(stack_.bytes).Take();
    if (!stack) {
      PyErr_SetString(kTreadle.Get("LimitExceeded").ptr(),
                      "too many routines: there is no memory for another stack");
      Run();
      return true;
    }
    stack_ = *stack;
    Start();
  }
  carrier.switcher().Enter(python_state_);
  running_fiber = this;
  Jump jump;
  jump.ToFiber(stack_);
  other_side_ = std::move(other_side_).resume();
  jump.OnCarrier();
  running_fiber = nullptr;
  const bool finished = !other_side_;
  carrier.switcher().Leave(python_state_, finished);
  if (finished) carrier.stacks(stack_.bytes).Give(stack_);
  return finished;
}

void Fiber::Start() {
  // A forked child has this thread alone, which must not go on to other fibers.
  [[maybe_unused]] static const int kOnce =
      pthread_atfork(nullptr, nullptr, [] { running_fiber = nullptr; });
  python_state_.Prepare(stack_);
  Jump::Reuse(stack_);
  boost::context::stack_context where;
  where.size = stack_.native().size();
  where.sp = stack_.frames().data();
  other_side_ = boost::context::fiber(std::allocator_arg,
                                      boost::context::preallocated(where.sp, where.size, where),
                                      NoAllocator{}, [this](boost::context::fiber&& carrier) {
                                        Jump().OnFiber();
                                        other_side_ = std::move(carrier);
                                        if (GivesUp()) {
                                          AcknowledgeInterrupt();
                                          PyErr_SetNone(InterruptedType().ptr());
                                        }
                                        Run();
                                        if (running_fiber == nullptr) _exit(0);
                                        PythonState::Clear();
                                        Jump().ToCarrier(/*for_good=*/true);
                                        return std::move(other_side_);
                                      });
}

void Fiber::Suspend(bool parks) {
  OnSuspend(parks);
  carrier_->switcher().LetGoOfLocks();
  Jump jump;
  jump.ToCarrier(/*for_good=*/false);
  other_side_ = std::move(other_side_).resume();
  jump.OnFiber();
  carrier_->switcher().RetakeLocks();
  OnResume();
}

void Fiber::Park(concurrent::Deadline deadline) {
  deadline = std::min(deadline, interrupt_at_.load());
  if (deadline != concurrent::kNever) SetWaitIsJobLocal(false);
  parks_.store(parks_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (State running = State::kRunning; state_.compare_exchange_strong(running, State::kParked)) {
    if (deadline != concurrent::kNever) carrier_->SetAlarm(deadline, *this);
    Suspend(/*parks=*/true);
    if (deadline != concurrent::kNever) carrier_->ClearAlarm(deadline, *this);
  }
  state_ = State::kRunning;
  if (must_report_stack_ && must_report_stack_.exchange(false)) fiber_group_->ReportStack();
}

uint64_t Fiber::Serial() {
  static std::atomic<uint64_t> latest = 0;
  if (serial_ == 0) serial_ = ++latest;
  return serial_;
}

void Fiber::Yield() {
  carrier_->Requeue(*this);
  Suspend(/*parks=*/false);
}

void Fiber::Wake() {
  if (state_.exchange(State::kWoken) == State::kParked) carrier_->MakeReady(*this);
}

bool Fiber::GivesUp() {
  const concurrent::Deadline due = interrupt_at_;
  if (due == concurrent::kNever) return acknowledged_ != fiber_group_->interrupts();
  return (!interrupt_delayed_ && acknowledged_ != fiber_group_->interrupts()) ||
         concurrent::Clock::now() >= due;
}

void Fiber::AcknowledgeInterrupt() {
  if (!GivesUp()) return;
  acknowledged_ = fiber_group_->interrupts();
  if (concurrent::Clock::now() >= interrupt_at_.load()) interrupt_at_ = concurrent::kNever;
}

void Fiber::DelayInterrupt() {
  interrupt_delayed_ = true;
  interrupt_at_ = concurrent::Clock::now() + kCooperationTime;
}

void Fiber::SetDeadline(concurrent::Deadline deadline) {
  interrupt_at_ = deadline + kCooperationTime;
  deadline_ns_ = deadline.time_since_epoch().count();
  Yield();  // For its carrier to publish that.
}

void Fiber::InterruptSoon() {
  interrupt_at_ = concurrent::Clock::now() + kCooperationTime;
  Wake();
}

}  // namespace treadle::engine::fibers
