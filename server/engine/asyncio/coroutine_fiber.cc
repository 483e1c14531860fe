#include <unistd.h>

#include "server/engine/asyncio/module.h"
#include "server/engine/fibers/await.h"
#include "server/engine/fibers/fiber_group.h"
#include "server/engine/fibers/module.h"
#include "server/engine/routines/binding.h"

namespace treadle::engine::asyncio {
namespace {

// Python gives a value and an exception, so that no frame of the engine's is in the traceback.
template <typename... Args>
py::object CallCoroutines(const char* name, const Args&... args) {
  // Not a PythonModule: importing asyncio would double an engine's start.
  const py::tuple outcome = py::module_::import("treadle_engine.coroutines").attr(name)(args...);
  if (!outcome[1].is_none()) Raise(outcome[1]);
  return outcome[0];
}

class CoroutineFiber final : public fibers::Fiber {
 public:
  explicit CoroutineFiber(std::unique_ptr<PendingCoroutine> pending)
      : Fiber(fibers::Stack::kLarge), pending_(std::move(pending)) {
    SetItem(pending_->item() + 1);
  }

 private:
  void Run() noexcept override {
    const py::object variables = pending_->variables();
    py::object value;
    if (PyErr_Occurred() == nullptr && PyContext_Enter(variables.ptr()) == 0) {
      value = Steal(Guarded([this] { return Drive(); }));
      if (Current() == nullptr) _exit(value ? 0 : 1);  // It has forked.
      PyContext_Exit(variables.ptr());
    }
    pending_->Finish(std::move(value), Steal(PyErr_GetRaisedException()));
  }

  py::object Drive() {
    const concurrent::Context context = pending_->Begin();
    if (context.deadline() != concurrent::kNever) SetDeadline(context.deadline());
    return CallCoroutines("run_coroutine", pending_->coroutine(),
                          routines::WrapRootContext(context));
  }

  void OnSuspend(bool parks) override {
    if (parks) pending_->NoteWaiting();
  }

  const std::unique_ptr<PendingCoroutine> pending_;
};

class OnFibers final : public CoroutineRunner {
  void Start(std::unique_ptr<PendingCoroutine> coroutine) override {
    PendingCoroutine& pending = *coroutine;
    std::unique_ptr<fibers::Fiber> fiber = std::make_unique<CoroutineFiber>(std::move(coroutine));
    try {
      fibers::CurrentFiberGroup()->Start(fiber);
    } catch (const std::exception&) {
      pending.Finish({}, CurrentException());
    }
  }

  py::object Await(const py::object& coroutine) override {
    return CallCoroutines("await_here", coroutine);
  }
};

}  // namespace

CoroutineRunner& FiberCoroutineRunner() {
  static OnFibers runner;
  return runner;
}

}  // namespace treadle::engine::asyncio
