// The unit that workers run, and the order in which they take them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "server/concurrent/waiter.h"
#include "server/engine/core/python.h"

namespace treadle::engine {

class Job;
class Worker;

// How a task's turn ended.
struct Turn {
  static Turn Done() { return {.done = true}; }
  static Turn Yield() { return {}; }
  static Turn SleepUntil(concurrent::Deadline when) { return {.resume_at = when}; }

  bool done = false;
  concurrent::Deadline resume_at = concurrent::Deadline::min();
};

// Does some of a task's work. Its next turn may be on another worker. What it throws fails the job.
using TaskBody = std::function<Turn(Worker&)>;

// Once it has had a turn it holds Python objects, so only a worker may destroy it.
struct Task {
  std::shared_ptr<Job> job;
  TaskBody body;
  bool opens_job = false;
  py::object scope;
  py::object context;  // Its contextvars.Context, in which `scope` is current.
};

// Jobs that are held back together. A parent and its children differ in priority.
struct JobGroup {
  static JobGroup Of(const Job& job);
  auto operator<=>(const JobGroup&) const = default;

  std::string queue;
  int priority = 0;
  bool durable = true;
};

// Which jobs get no turns for now. Never a lane, which writes nothing to the store.
struct HeldJobs {
  bool Covers(const Job& job) const;
  bool operator==(const HeldJobs&) const = default;

  // With the first job that each covers. A reader may need the earlier ones before it frees room.
  std::map<JobGroup, uint64_t> groups;
  bool all = false;
};

// The tasks that wait for a slot. The highest priority goes first. Within it the queues take turns,
// and so do, in each queue, the jobs that are new and those that are under way.
class TurnOrder {
 public:
  void push(Task task);
  Task& front() { return FirstLine()->second.front(); }
  void pop();
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool HasAtLeast(int priority) const { return !empty() && levels_.begin()->first >= priority; }
  // The tasks that it covers are kept apart, where no other method sees them, until the next one.
  void SetHold(HeldJobs hold);

 private:
  using Lines = std::map<std::pair<std::string, bool>, std::deque<Task>>;
  struct Level {
    Lines lines;  // None is empty.
    std::deque<Lines::iterator> turns;
  };

  Lines::iterator FirstLine() { return levels_.begin()->second.turns.front(); }

  std::map<int, Level, std::greater<>> levels_;
  size_t size_ = 0;
  HeldJobs hold_;
  std::deque<Task> held_;
};

}  // namespace treadle::engine
