// The classes of server/concurrent/ as Python objects. treadle.routines derives its own from them,
// and its _native.pyi says what each method does. Any attached thread may call any method.
#pragma once

#include <array>
#include <optional>
#include <queue>
#include <variant>

#include "server/concurrent/channel.h"
#include "server/concurrent/context.h"
#include "server/concurrent/err_group.h"
#include "server/concurrent/timer.h"
#include "server/concurrent/wait_group.h"
#include "server/engine/routines/binding.h"
#include "server/engine/routines/host.h"

namespace treadle::engine::routines {

struct Chan {
  // Moving an object runs no Python, so the channel may do that under its mutex.
  struct Buffer : std::queue<py::object> {
    using queue::c;
  };
  using Channel = concurrent::Channel<py::object, Buffer>;

  void SetCapacity(const Arguments& arguments);
  void Send(const Arguments& arguments);
  py::object Recv(const Arguments& arguments);
  bool TrySend(const Arguments& arguments);
  py::tuple TryRecv();
  void Close() { channel.Close(); }
  bool IsClosed() { return channel.closed(); }
  Channel::Sending SendCase(py::handle value);
  static PyObject* Next(PyObject* self);
  static Py_ssize_t Length(PyObject* self);

  int Traverse(visitproc visit, void* arg) const;
  void Clear();

  // Both ends read this at each use, so it keeps off the channel's cache lines.
  JobLocality locality;
  std::array<std::byte, 56> apart{};
  Channel channel;
};

struct Mutex {
  bool Acquire(const Arguments& arguments);
  void Release();
  void Enter() { Take(concurrent::kNever); }
  void Exit(const Arguments& /*exception*/) { Release(); }
  bool IsLocked() { return held.size() > 0; }
  bool Take(concurrent::Deadline deadline);

  concurrent::Channel<std::monostate> held{1};
  JobLocality locality;
};

struct Context {
  Context() = default;
  Context(concurrent::Context context, bool is_root)
      : context(std::move(context)), is_root(is_root) {}

  void Derive(const Arguments& arguments);
  void Cancel();
  bool Done() { return context.Done(); }
  bool Expired() { return absl::IsDeadlineExceeded(context.Err()); }
  py::object Deadline();

  concurrent::Context context;
  // A job's own, which its client or its time limit may end.
  bool is_root = false;
  JobLocality locality;
};

struct WaitGroup {
  void Add(const Arguments& arguments);
  void Done();

  concurrent::WaitGroup group;
  JobLocality locality;
};

struct ErrGroup {
  py::object Open(const Arguments& arguments);
  void SetLimit(const Arguments& arguments);
  py::object Error();
  concurrent::ErrGroup& Opened();
  // Keeps the first failure, but one that `follows` from another only until that other comes.
  // Returns the handle that it does not keep, if any.
  py::object Leave(py::object failed_handle, bool follows);

  int Traverse(visitproc visit, void* arg) const { return VisitAll({first_failed}, visit, arg); }
  void Clear() { first_failed = {}; }

  std::optional<concurrent::ErrGroup> group;
  std::mutex mutex;
  py::object first_failed;  // A Handle.
  bool first_follows = false;
  JobLocality locality;
};

struct Timer {
  bool Set(const Arguments& arguments);

  concurrent::Timer timer;
  JobLocality locality;
};

// A routine's outcome.
struct Handle {
  bool Done() { return running.Wait(concurrent::Deadline::min()); }
  py::object Collect();

  int Traverse(visitproc visit, void* arg) const { return VisitAll({value, failure}, visit, arg); }
  void Clear() { value = failure = {}; }

  concurrent::WaitGroup running;
  // One of them is set before it is done.
  py::object value;
  py::object failure;  // A reports.FailedRoutine.
  JobLocality locality;
};

// In seconds, as time.monotonic() counts them.
inline double Monotonic(concurrent::Deadline time) {
  return std::chrono::duration<double>(time.time_since_epoch()).count();
}

}  // namespace treadle::engine::routines
