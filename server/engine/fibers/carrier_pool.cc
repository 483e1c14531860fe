#include "server/engine/fibers/carrier_pool.h"

#include <algorithm>
#include <system_error>
#include <thread>

#include "server/engine/fibers/fiber_group.h"

namespace treadle::engine::fibers {
namespace {

constexpr auto kTick = std::chrono::milliseconds(10);
constexpr int kTicksBeforeSleep = 10;

std::atomic<CarrierPool*> complete_pool = nullptr;

}  // namespace

CarrierPool& CarrierPool::Of(Engine& engine) {
  if (CarrierPool* pool = complete_pool) return *pool;
  static PythonMutex mutex;
  static CarrierPool* started = nullptr;
  py::module_::import("treadle_engine.fibers.cooperation");
  const std::scoped_lock lock(mutex);
  if (started == nullptr) started = new CarrierPool(engine);
  while (started->size_ < started->width()) started->AddCarrier();
  complete_pool = started;
  return *started;
}

void CarrierPool::NotifyClosed(int fd) {
  const CarrierPool* pool = complete_pool;
  if (pool == nullptr || in_forked_child) return;
  for (const std::unique_ptr<Carrier>& carrier : pool->carriers())
    carrier->poller().NotifyClosed(fd);
}

CarrierPool::CarrierPool(Engine& engine)
    : engine_(engine),
      width_(SlotLease::TermsOf(engine).slots),
      carriers_(SlotLease::TermsOf(engine).leases) {
  StartPythonThread("monitor", [this] { Monitor(); });
}

void CarrierPool::AddCarrier() {
  carriers_[size_] = std::make_unique<Carrier>(engine_, *this, size_);
  ++size_;
}

bool CarrierPool::IsInUse(const Carrier& carrier) const {
  bool found = carrier.number() < width();
  if (!found) ForEachInUse(0, [&](const Carrier& it) { found |= &it == &carrier; });
  return found;
}

void CarrierPool::WakeMonitor() {
  if (monitor_asleep_ && monitor_asleep_.exchange(false)) woken_.TrySend({});
}

void CarrierPool::Monitor() {
  for (int quiet = 0;;) {
    const bool asleep = monitor_asleep_ = quiet >= kTicksBeforeSleep;
    quiet = Tick() ? 0 : quiet + 1;
    if (asleep && quiet > 0) {
      woken_.Receive();
      quiet = 0;
    }
    const py::gil_scoped_release detached;
    std::this_thread::sleep_for(kTick);
  }
}

bool CarrierPool::Tick() {
  bool working = false;
  std::vector<Carrier*> stalled;
  for (const std::unique_ptr<Carrier>& carrier : carriers()) {
    const Carrier::Status status = carrier->Inspect();
    working |= status != Carrier::Status::kIdle;
    if (status == Carrier::Status::kStalled) stalled.push_back(carrier.get());
    if (status == Carrier::Status::kHeldUp) {
      std::ignore = std::ranges::any_of(carriers().first(width()), &Carrier::Wake);
    }
  }
  try {
    while (!stalled.empty() && size_ < std::min(width() + stalled.size(), carriers_.size()))
      AddCarrier();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next tick tries again.
  }
  for (Carrier* carrier : stalled) {
    for (Fiber* fiber : carrier->TakeUnstarted(1)) fiber->fiber_group().Place(*fiber);
  }
  return working;
}

}  // namespace treadle::engine::fibers
