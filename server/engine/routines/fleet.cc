#include "server/engine/routines/fleet.h"

#include <algorithm>
#include <system_error>

#include "server/engine/crew.h"
#include "server/engine/routines/family.h"
#include "server/engine/worker.h"

namespace treadle::engine::routines {
namespace {

constexpr auto kTick = std::chrono::milliseconds(10);
constexpr int kTicksBeforeDozing = 10;

std::atomic<Fleet*> complete_fleet = nullptr;

}  // namespace

Fleet& Fleet::Of(Host& host) {
  if (Fleet* fleet = complete_fleet) return *fleet;
  static PythonMutex mutex;
  static Fleet* started = nullptr;
  py::module_::import("treadle_engine.cooperation");
  const std::scoped_lock lock(mutex);
  if (started == nullptr) started = new Fleet(host);
  while (started->size_ < started->width()) started->Hire();
  complete_fleet = started;
  return *started;
}

void Fleet::Dismiss(int fd) {
  const Fleet* fleet = complete_fleet;
  if (fleet == nullptr || Worker::InForkedChild()) return;
  for (const std::unique_ptr<Carrier>& carrier : fleet->carriers()) carrier->poller().Dismiss(fd);
}

Fleet::Fleet(Host& host) : host_(host), carriers_(host.slots.size() - host.settings.workers) {
  StartPythonThread("overseer", [this] { Oversee(); });
}

void Fleet::Hire() {
  carriers_[size_] = std::make_unique<Carrier>(host_, *this, size_);
  ++size_;
}

bool Fleet::IsInUse(const Carrier& carrier) const {
  bool found = carrier.number() < width();
  if (!found) ForEachInUse(0, [&](const Carrier& it) { found |= &it == &carrier; });
  return found;
}

void Fleet::RouseOverseer() {
  if (dozing_ && dozing_.exchange(false)) roused_.TrySend({});
}

void Fleet::Oversee() {
  for (int quiet = 0;;) {
    const bool dozing = dozing_ = quiet >= kTicksBeforeDozing;
    quiet = Tick() ? 0 : quiet + 1;
    if (dozing && quiet > 0) {
      roused_.Receive();
      quiet = 0;
    }
    const py::gil_scoped_release detached;
    std::this_thread::sleep_for(kTick);
  }
}

bool Fleet::Tick() {
  bool working = false;
  std::vector<Carrier*> stalled;
  for (const std::unique_ptr<Carrier>& carrier : carriers()) {
    const Carrier::Finding finding = carrier->Inspect();
    working |= finding != Carrier::Finding::kIdle;
    if (finding == Carrier::Finding::kStalled) stalled.push_back(carrier.get());
    if (finding == Carrier::Finding::kHeldUp) {
      std::ignore = std::ranges::any_of(carriers().first(width()), &Carrier::Rouse);
    }
  }
  try {
    while (!stalled.empty() && size_ < std::min(width() + stalled.size(), carriers_.size())) Hire();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next tick tries again.
  }
  for (Carrier* carrier : stalled) {
    for (Fiber* fiber : carrier->TakeUnstarted(1)) fiber->family().Place(*fiber);
  }
  return working;
}

}  // namespace treadle::engine::routines
