// All that fibers need of CPython beyond its documented API. It holds for 3.14t alone: for another
// version, compare internals.cc with PyThreadState, and with the collector's walk of threads'
// stacks. Everything here needs an attached thread, unless it says otherwise.
#pragma once

#include <Python.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "server/engine/fibers/stack.h"

namespace treadle::engine::fibers {

// The part of a thread's state that belongs to the code it is running: frames, exceptions, context
// variables, threading.local, the running event loop, tracing, and the limits of recursion.
class PythonState {
 public:
  PythonState() = default;
  PythonState(const PythonState&) = delete;
  PythonState& operator=(const PythonState&) = delete;

  // Makes it that of code which has yet to begin, on `stack`.
  void Prepare(const Stack& stack);
  // Drops what the running code has left in the thread's state, which may run finalizers.
  static void Clear();

 private:
  friend class StateSwitcher;
  struct Saved;
  Saved& saved();

  alignas(void*) std::array<std::byte, 352> storage_;
};

// Puts fibers' states on the thread that made it, and shows the collector those that are parked.
class StateSwitcher {
 public:
  StateSwitcher();

  // Trades the thread's state for the fiber's, and back.
  void Enter(PythonState& state);
  void Leave(PythonState& state, bool finished);
  // A fiber calls these just before it is left, and first when it is entered again.
  void LetGoOfLocks();
  void RetakeLocks();

  // Has the switcher's thread call `visit` between two of its next bytecodes. Any thread may ask.
  // If a collection comes first, the thread that collects makes the call.
  void RequestVisit(void (*visit)(void*), void* argument) const;

 private:
  void Swap(PythonState::Saved& saved);

  PyThreadState* const thread_;
  const uintptr_t thread_id_;
  // It belongs to no thread. Its stack is those of all parked fibers, one on top of another.
  PyThreadState* const parking_;
  PythonState::Saved* uppermost_ = nullptr;
};

// Whether the running Python's thread state is the one compiled in. A patch release may change it.
bool HasExpectedLayout();
// Whether so much more may be used before Python's limit. Python itself notices an overflow only
// within 32 KiB of that, which a large frame can step over.
bool HasStackFor(size_t bytes);

// Whether PyThreadState_SetAsyncExc() has left an exception for `thread`. It needs no interpreter.
bool HasAsyncException(const PyThreadState* thread);
// Raises that exception now.
void RaiseAsyncException();
// What asyncio.current_task() gives, or null. The first is borrowed; the second trades references.
PyObject* RunningTask();
PyObject* SwapRunningTask(PyObject* task);
// The masks that a select.poll object has, by descriptor. The reference is borrowed.
PyObject* MasksOfPoll(PyObject* poll);

// A new reference that is for another thread. When that drops an ordinary one, Python has to queue
// the object for its owner, and interrupt that.
PyObject* NewSharedReference(PyObject* object);

}  // namespace treadle::engine::fibers
