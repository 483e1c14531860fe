#include "server/activity/recorder.h"

#include <pthread.h>

#include <algorithm>
#include <random>

namespace treadle::activity {
namespace {

constexpr Nanos kInterval = 4 * kMillisecond;
// With many busy workers the interval grows, so that sampling takes a few percent of one core.
constexpr Nanos kIntervalPerThread = kMillisecond / 4;
// After this long with no work it looks only this often, for a task that wakes by itself.
constexpr Nanos kIdleInterval = 250 * kMillisecond;

}  // namespace

Recorder::Recorder(size_t workers, size_t max_spans)
    : enabled_(max_spans > 0), timeline_(enabled_ ? workers : 0, max_spans, start_) {
  if (enabled_) thread_ = std::jthread([this] { RecordLoop(); });
}

Recorder::~Recorder() {
  if (const std::scoped_lock lock(mutex_); true) stopping_ = true;
  woken_.TrySend({});
}

void Recorder::Watch(uint64_t engine, pid_t process, std::shared_ptr<wire::Page> page) {
  page->header().unrecorded = enabled_ ? 0 : 1;
  if (!enabled_) return;
  const std::scoped_lock lock(mutex_);
  Engine& watched = engines_[engine];
  for (wire::Page::Slot& slot : page->slots()) {
    const auto worker = static_cast<uint32_t>(watched.threads.size());
    watched.threads.push_back({.probe = {process, page->header(), slot}, .worker = worker});
  }
  watched.page = std::move(page);
}

void Recorder::Forget(uint64_t engine) {
  const std::scoped_lock lock(mutex_);
  if (!engines_.contains(engine)) return;
  const Nanos now = Collect();
  for (Thread& thread : engines_[engine].threads) {
    thread.tracker.Conclude(now, settled_);
    Apply(thread, {.time = now});
  }
  engines_.erase(engine);
}

void Recorder::Wake() {
  if (idle_.exchange(false)) woken_.TrySend({});
}

void Recorder::Read(const std::function<void(const View&)>& read) {
  const std::scoped_lock lock(mutex_);
  const Nanos now = Collect();
  View view{.timeline = timeline_, .open = timeline_.Open(now), .now = now};
  for (const auto& [id, engine] : engines_) {
    for (const Thread& thread : engine.threads) {
      size_t next = view.open.size();
      Tracker(thread.tracker).Conclude(now, view.open);
      for (; next < view.open.size(); ++next) view.open[next].worker = thread.worker;
    }
  }
  read(view);
}

void Recorder::RecordLoop() {
  pthread_setname_np(pthread_self(), "recorder");
  // A steady beat could fall in step with the GIL's, or with a job's own.
  std::minstd_rand random(start_);
  std::uniform_int_distribution<Nanos> percent(50, 150);
  Nanos pause = 0;
  while (true) {
    const bool woken =
        woken_.Receive(concurrent::Clock::now() + std::chrono::nanoseconds(pause)).has_value();
    const std::scoped_lock lock(mutex_);
    if (stopping_) return;
    const Nanos now = Collect();
    if (woken) last_active_ = now;
    idle_ = now - last_active_ > kIdleInterval;
    const Nanos interval = std::max<Nanos>(kInterval, busy_threads_ * kIntervalPerThread);
    pause = idle_ ? kIdleInterval : interval * percent(random) / 100;
  }
}

Nanos Recorder::Collect() {
  events_.clear();
  for (auto& [id, engine] : engines_) {
    for (Thread& thread : engine.threads) {
      if (const auto sample = thread.probe.Look())
        events_.emplace_back(sample->time, &thread, *sample);
    }
  }
  // One cut for all, and one order, so that a row is released before the next thread asks for one.
  const Nanos now = Now();
  for (auto& [id, engine] : engines_) {
    for (Thread& thread : engine.threads) {
      marks_.clear();
      thread.probe.ReadMarks(now, marks_);
      for (const wire::Mark& mark : marks_) events_.emplace_back(mark.time, &thread, mark);
    }
  }
  std::ranges::stable_sort(events_, {}, &Event::time);
  for (const Event& event : events_) {
    if (const auto* sample = std::get_if<Sample>(&event.what)) {
      event.thread->tracker.OnSample(*sample, settled_);
      AddSettled(*event.thread);
    } else {
      Apply(*event.thread, std::get<wire::Mark>(event.what));
    }
  }
  if (!events_.empty()) last_active_ = now;
  return now;
}

void Recorder::Apply(Thread& thread, const wire::Mark& mark) {
  const bool was_busy = thread.tracker.busy();
  thread.tracker.OnMark(mark, thread.probe.gil_on(), settled_);
  AddSettled(thread);
  if (was_busy == thread.tracker.busy()) return;
  if (was_busy) {
    --busy_threads_;
    timeline_.Release(thread.worker);
  } else {
    ++busy_threads_;
    thread.worker = timeline_.Take(thread.worker, thread.tracker.settled_until());
  }
}

void Recorder::AddSettled(const Thread& thread) {
  for (Span& span : settled_) {
    span.worker = thread.worker;
    timeline_.Add(span);
  }
  settled_.clear();
}

}  // namespace treadle::activity
