// Records what the engines' workers do, on a thread of its own. Any thread may call any method.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <variant>
#include <vector>

#include "server/activity/probe.h"
#include "server/activity/timeline.h"
#include "server/activity/tracker.h"
#include "server/concurrent/channel.h"

namespace treadle::activity {

class Recorder {
 public:
  // Everything up to one moment.
  struct View {
    const Timeline& timeline;
    // From each worker's last ended span up to `now`, in order.
    std::vector<Span> open;
    Nanos now = 0;
  };

  // With no `max_spans`, it records nothing and tells engines so.
  Recorder(size_t workers, size_t max_spans);
  ~Recorder();

  void Watch(uint64_t engine, pid_t process, std::shared_ptr<wire::Page> page);
  // Call it once the engine has ended, and before its process is reaped.
  void Forget(uint64_t engine);
  // Says that an engine is about to have work. Cheap.
  void Wake();

  // Recording waits while `read` runs.
  void Read(const std::function<void(const View&)>& read);
  Nanos start() const { return start_; }

 private:
  struct Thread {
    Probe probe;
    Tracker tracker;
    uint32_t worker = 0;  // The row that it has, or had last.
  };
  struct Engine {
    std::shared_ptr<wire::Page> page;
    std::vector<Thread> threads;
  };
  struct Event {
    Nanos time = 0;
    Thread* thread = nullptr;
    std::variant<wire::Mark, Sample> what;
  };

  void RecordLoop();
  // Takes in all that has happened up to the time that it returns.
  Nanos Collect();
  void Apply(Thread& thread, const wire::Mark& mark);
  void AddSettled(const Thread& thread);

  const Nanos start_ = Now();
  const bool enabled_;
  std::atomic<bool> idle_ = false;
  concurrent::Channel<std::monostate> woken_{1};

  std::mutex mutex_;
  bool stopping_ = false;
  Timeline timeline_;
  std::map<uint64_t, Engine> engines_;
  Nanos last_active_ = 0;
  size_t busy_threads_ = 0;
  // Kept for their capacity.
  std::vector<Event> events_;
  std::vector<wire::Mark> marks_;
  std::vector<Span> settled_;

  std::jthread thread_;
};

}  // namespace treadle::activity
