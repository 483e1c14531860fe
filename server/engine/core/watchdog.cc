#include "server/engine/core/watchdog.h"

#include <algorithm>
#include <map>

#include "server/posix/shortage.h"

namespace treadle::engine {

using concurrent::Clock;
using concurrent::Deadline;
using concurrent::kNever;

constexpr auto kInterval = std::chrono::milliseconds(50);

void Watchdog::Run() {
  std::multimap<Deadline, Task> asleep;
  Deadline next_tick = kNever;
  while (true) {
    auto sleeper = engine_.sleepers.ReceiveCase();
    auto woken = woken_.ReceiveCase();
    concurrent::Select({&sleeper, next_tick == kNever ? &woken : nullptr},
                       std::min(next_tick, asleep.empty() ? kNever : asleep.begin()->first));
    const Deadline now = Clock::now();
    if (sleeper.value) asleep.emplace(sleeper.value->resume_at, std::move(sleeper.value->task));
    while (!asleep.empty() && asleep.begin()->first <= now) {
      engine_.dispatcher.Send(std::move(asleep.extract(asleep.begin()).mapped()));
    }
    if (woken.value) next_tick = now + kInterval;
    if (now >= next_tick) next_tick = Tick(now) ? now + kInterval : kNever;
  }
}

bool Watchdog::Tick(Deadline now) {
  const std::vector<std::shared_ptr<Job>> jobs = engine_.jobs.Snapshot();
  for (const std::shared_ptr<Job>& job : jobs) job->Tick(now, kInterval);
  for (const std::shared_ptr<Worker>& worker : pool_.Members()) worker->InterruptIfDue(now);
  if (!lacks_descriptors_ && posix::IsNearLimit()) {
    lacks_descriptors_ = true;
    engine_.RequestRetirement("its jobs hold nearly all of its file descriptors");
  }
  on_tick_();
  return !jobs.empty();
}

}  // namespace treadle::engine
