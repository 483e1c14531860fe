#define Py_BUILD_CORE_MODULE  // NOLINT(readability-identifier-naming)
#include "server/engine/fibers/internals.h"

#include <internal/pycore_ceval.h>
#include <internal/pycore_critical_section.h>
#include <internal/pycore_interpframe.h>
#include <internal/pycore_pystate.h>
#include <internal/pycore_runtime.h>

#include <atomic>
#include <new>
#include <utility>

static_assert(PY_MAJOR_VERSION == 3 && PY_MINOR_VERSION == 14 && Py_GIL_DISABLED == 1);

namespace treadle::engine::fibers {
namespace {

// What native code may use of a fiber's stack once Python has refused to go deeper.
constexpr uintptr_t kReserve = 128 << 10;

_PyThreadStateImpl& Whole(PyThreadState* thread) {
  return *reinterpret_cast<_PyThreadStateImpl*>(thread);
}

}  // namespace

struct PythonState::Saved {
  _PyInterpreterFrame* frame;
  _PyCStackRef* references;
  _PyStackChunk* chunk;
  PyObject **top, **limit;
  uintptr_t stack_top, soft_limit, hard_limit, critical_section;
  int depth, tracing;
  _PyErr_StackItem* handling;
  PyObject *raised, *async_raised, *delete_later, *context, *dict, *local_key, *local_sentinel;
  PyObject *first_iteration, *finalizer, *loop, *task;
  Py_tracefunc trace, profile;
  PyObject *tracer, *profiler;

  // The ends of its three chains. While it is parked, the last two lead on to the state below.
  _PyErr_StackItem last_handled;
  _PyInterpreterFrame last_frame;
  _PyCStackRef last_reference;
  Saved *above, *below;
  bool is_parked;
};

PythonState::Saved& PythonState::saved() {
  static_assert(sizeof(Saved) <= sizeof(storage_));
  return *std::launder(reinterpret_cast<Saved*>(storage_.data()));
}

void PythonState::Prepare(const Stack& stack) {
  Saved& it = *new (storage_.data()) Saved{};
  it.last_frame.owner = FRAME_OWNED_BY_CSTACK;
  it.last_frame.f_executable = PyStackRef_None;
  it.last_reference.ref = PyStackRef_NULL;
  it.frame = &it.last_frame;
  it.references = &it.last_reference;
  it.handling = &it.last_handled;
  it.chunk = new (stack.frames().data()) _PyStackChunk{.size = stack.frames().size()};
  // Python frees a chunk when the frame at data[0] returns.
  it.top = it.chunk->data + 1;
  it.limit = reinterpret_cast<PyObject**>(std::to_address(stack.frames().end()));
  // As PyUnstable_ThreadState_SetStackProtection() does, but with more in reserve.
  it.hard_limit = reinterpret_cast<uintptr_t>(stack.native().data()) + _PyOS_STACK_MARGIN_BYTES;
  it.soft_limit = it.hard_limit + kReserve;
  it.stack_top = reinterpret_cast<uintptr_t>(stack.frames().data());
}

void PythonState::Clear() {
  PyThreadState* thread = PyThreadState_Get();
  if (thread->c_tracefunc != nullptr) PyEval_SetTrace(nullptr, nullptr);
  if (thread->c_profilefunc != nullptr) PyEval_SetProfile(nullptr, nullptr);
  for (bool again = true; std::exchange(again, false);) {
    for (PyObject** field :
         {&thread->threading_local_key, &thread->threading_local_sentinel, &thread->dict,
          &thread->context, &thread->async_gen_firstiter, &thread->async_gen_finalizer,
          &Whole(thread).asyncio_running_loop, &Whole(thread).asyncio_running_task,
          &thread->exc_info->exc_value, &thread->async_exc}) {
      if (*field == nullptr) continue;
      ++thread->context_ver;
      Py_DECREF(std::exchange(*field, nullptr));
      again = true;
    }
  }
}

StateSwitcher::StateSwitcher()
    : thread_(PyThreadState_Get()),
      thread_id_(_Py_ThreadId()),
      parking_(_PyThreadState_New(thread_->interp, _PyThreadState_WHENCE_UNKNOWN)) {}

void StateSwitcher::Swap(PythonState::Saved& saved) {
  _PyThreadStateImpl& whole = Whole(thread_);
  PyThreadState& thread = *thread_;
  std::swap(saved.frame, thread.current_frame);
  std::swap(saved.references, whole.c_stack_refs);
  std::swap(saved.chunk, thread.datastack_chunk);
  std::swap(saved.top, thread.datastack_top);
  std::swap(saved.limit, thread.datastack_limit);
  std::swap(saved.stack_top, whole.c_stack_top);
  std::swap(saved.soft_limit, whole.c_stack_soft_limit);
  std::swap(saved.hard_limit, whole.c_stack_hard_limit);
  std::swap(saved.critical_section, thread.critical_section);
  thread.py_recursion_remaining =
      thread.py_recursion_limit -
      std::exchange(saved.depth, thread.py_recursion_limit - thread.py_recursion_remaining);
  std::swap(saved.tracing, thread.tracing);
  std::swap(saved.trace, thread.c_tracefunc);
  std::swap(saved.tracer, thread.c_traceobj);
  std::swap(saved.profile, thread.c_profilefunc);
  std::swap(saved.profiler, thread.c_profileobj);
  std::swap(saved.handling, thread.exc_info);
  std::swap(saved.raised, thread.current_exception);
  std::swap(saved.async_raised, thread.async_exc);
  std::swap(saved.delete_later, thread.delete_later);
  std::swap(saved.context, thread.context);
  std::swap(saved.dict, thread.dict);
  std::swap(saved.local_key, thread.threading_local_key);
  std::swap(saved.local_sentinel, thread.threading_local_sentinel);
  std::swap(saved.first_iteration, thread.async_gen_firstiter);
  std::swap(saved.finalizer, thread.async_gen_finalizer);
  std::swap(saved.loop, whole.asyncio_running_loop);
  std::swap(saved.task, whole.asyncio_running_task);
  ++thread.context_ver;
  if (thread.async_exc != nullptr) _Py_set_eval_breaker_bit(thread_, _PY_ASYNC_EXCEPTION_BIT);
}

void StateSwitcher::Enter(PythonState& state) {
  PythonState::Saved& it = state.saved();
  if (std::exchange(it.is_parked, false)) {
    PythonState::Saved* above = it.above;
    (above != nullptr ? above->last_frame.previous : parking_->current_frame) =
        std::exchange(it.last_frame.previous, nullptr);
    (above != nullptr ? above->last_reference.next : Whole(parking_).c_stack_refs) =
        std::exchange(it.last_reference.next, nullptr);
    (above != nullptr ? above->below : uppermost_) = it.below;
    if (it.below != nullptr) it.below->above = above;
  }
  Swap(it);
}

void StateSwitcher::Leave(PythonState& state, bool finished) {
  PythonState::Saved& it = state.saved();
  Swap(it);
  if (finished) return;
  it.is_parked = true;
  it.last_frame.previous = std::exchange(parking_->current_frame, it.frame);
  it.last_reference.next = std::exchange(Whole(parking_).c_stack_refs, it.references);
  it.above = nullptr;
  it.below = std::exchange(uppermost_, &it);
  if (it.below != nullptr) it.below->above = &it;
}

// Just what a thread does when it detaches, and attaches.
void StateSwitcher::LetGoOfLocks() {
  if (thread_->critical_section != 0) _PyCriticalSection_SuspendAll(thread_);
}

void StateSwitcher::RetakeLocks() {
  if (thread_->critical_section != 0) _PyCriticalSection_Resume(thread_);
}

// When an object's last reference is dropped by a thread that does not own it, the owner is made to
// destroy it at its next check for pending work. No other hook runs on a thread of one's choice.
void StateSwitcher::RequestVisit(void (*visit)(void*), void* argument) const {
  PyObject* token = PyCapsule_New(argument, nullptr, [](PyObject* self) {
    const auto call = reinterpret_cast<void (*)(void*)>(PyCapsule_GetContext(self));
    call(PyCapsule_GetPointer(self, nullptr));
  });
  if (token == nullptr) {
    PyErr_Clear();
    return visit(argument);
  }
  PyCapsule_SetContext(token, reinterpret_cast<void*>(visit));
  token->ob_tid = thread_id_;
  Py_DECREF(token);
}

bool HasExpectedLayout() {
  return _PyRuntime.debug_offsets.thread_state.size == sizeof(PyThreadState);
}

bool HasStackFor(size_t bytes) {
  return _Py_get_machine_stack_pointer() > Whole(PyThreadState_Get()).c_stack_soft_limit + bytes;
}

bool HasAsyncException(const PyThreadState* thread) {
  return _Py_atomic_load_ptr(static_cast<const void*>(&thread->async_exc)) != nullptr;
}

void RaiseAsyncException() {
  PyObject* type = std::atomic_ref(PyThreadState_Get()->async_exc).exchange(nullptr);
  PyErr_SetNone(type != nullptr ? type : PyExc_SystemError);
  Py_XDECREF(type);
}

// As Py_INCREF does on a thread that is not the object's owner.
PyObject* NewSharedReference(PyObject* object) {
  if (!_Py_IsImmortal(object)) {
    _Py_atomic_add_ssize(&object->ob_ref_shared, 1 << _Py_REF_SHARED_SHIFT);
  }
  return object;
}

PyObject* RunningTask() { return Whole(PyThreadState_Get()).asyncio_running_task; }

PyObject* SwapRunningTask(PyObject* task) {
  return std::exchange(Whole(PyThreadState_Get()).asyncio_running_task, task);
}

PyObject* MasksOfPoll(PyObject* poll) { return *reinterpret_cast<PyObject**>(poll + 1); }

}  // namespace treadle::engine::fibers
