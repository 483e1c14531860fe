// What a task's code sees as treadle.current(), and where what it prints and starts belongs.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/concurrent/context.h"
#include "server/engine/core/job_resources.h"

namespace treadle::engine {

class Job;

// Any thread that is attached to Python may call any method. As it stands, all is the job's.
class Scope {
 public:
  explicit Scope(const std::shared_ptr<Job>& job);
  virtual ~Scope() = default;

  // That of the code which this thread runs. Null unless the thread is a worker.
  static Scope* OfWorker();

  // Code has asked for something by which it can tell this scope from another.
  virtual void NoteUse() {}
  virtual std::string Id();
  // Returns false, having done nothing, once it is over.
  virtual bool Write(std::string_view text);
  virtual JobResources& resources();
  // The group among those resources, which the first call makes.
  std::shared_ptr<RoutineGroup> Routines(RoutineGroup::Make make);
  // How many workers may come to run its code, as things stand.
  virtual size_t Tasks();

  // For the watchdog. Code is `late` once it has passed its item's timeout.
  virtual bool IsInterruptDue(concurrent::Deadline now, bool late);
  // Its code may be waiting for subprocesses, where no exception reaches it.
  virtual void OnInterrupt(uint64_t item, bool late);

  const std::shared_ptr<Job> job;
  const concurrent::Context context;
  const bool has_items;
  std::atomic<uint32_t> attempt;
  std::atomic<int64_t> index = -1;  // Of the item that is running, if one is.
  std::atomic<uint64_t> calls = 0;  // Of code that belongs to no item.
  // How often the user's code has returned. With `index`, it tells each call or item from the next.
  std::atomic<uint32_t> returns = 0;

 protected:
  Scope(const std::shared_ptr<Job>& job, concurrent::Context context, bool has_items);
};

// The Scope that is current in this thread's contextvars.Context, or None. Threads inherit it.
py::object CurrentScope();
// Makes the scope current in that contextvars.Context, or in a new one, and returns that.
py::object ContextFor(py::handle scope, py::handle context = Py_None);

// Defines the class Scope, but for its `context`, which comes with the routines.
void DefineScope(py::module_& module);

}  // namespace treadle::engine
