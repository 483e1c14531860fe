#include "server/engine/watchdog.h"

#include <algorithm>
#include <map>
#include <set>

#include "server/posix/shortage.h"

namespace treadle::engine {

using concurrent::Clock;
using concurrent::Deadline;
using concurrent::kNever;

constexpr auto kInterval = std::chrono::milliseconds(50);

void Watchdog::Run() {
  std::multimap<Deadline, Task> asleep;
  Deadline next_patrol = kNever;
  while (true) {
    auto sleeper = host_.sleepers.ReceiveCase();
    auto roused = roused_.ReceiveCase();
    concurrent::Select({&sleeper, next_patrol == kNever ? &roused : nullptr},
                       std::min(next_patrol, asleep.empty() ? kNever : asleep.begin()->first));
    const Deadline now = Clock::now();
    if (sleeper.value) asleep.emplace(sleeper.value->resume_at, std::move(sleeper.value->task));
    while (!asleep.empty() && asleep.begin()->first <= now) {
      host_.tasks.Send(std::move(asleep.extract(asleep.begin()).mapped()));
    }
    if (roused.value) next_patrol = now + kInterval;
    if (now >= next_patrol) next_patrol = Patrol(now) ? now + kInterval : kNever;
  }
}

bool Watchdog::Patrol(Deadline now) {
  const std::vector<std::shared_ptr<Job>> jobs = host_.jobs.Snapshot();
  std::set<const Job*> doomed;
  for (const std::shared_ptr<Job>& job : jobs) {
    if (job->Tend(now, kInterval)) doomed.insert(job.get());
  }
  for (const std::shared_ptr<Worker>& worker : crew_.Members()) {
    worker->Enforce(now, [&](const Job* job) { return doomed.contains(job); });
  }
  if (!lacks_descriptors_ && posix::IsNearLimit()) {
    lacks_descriptors_ = true;
    internal::Report report;
    report.set_worn("its jobs hold nearly all of its file descriptors");
    host_.link.Send(std::move(report));
  }
  if (!host_.gil_enabled) sharer_.Rouse();
  return !jobs.empty();
}

}  // namespace treadle::engine
