// Runs a lane's tasks on a worker.
#include <optional>

#include "absl/strings/str_cat.h"
#include "server/engine/core/bundle_changes.h"
#include "server/engine/core/coroutine.h"
#include "server/engine/core/invoke.h"
#include "server/engine/lane/lane.h"
#include "server/engine/lane/task_scope.h"
#include "server/lane/python/values.h"

namespace treadle::engine {
namespace {

// No task that writes to a file ends sooner, and looking for writes takes longer than such a task.
constexpr int64_t kQuickestWriteNs = 500;

// What a runner has for one turn, since its next may be on another worker.
class RunnerTurn {
 public:
  RunnerTurn(Lane& lane, Worker& worker) : lane_(lane), worker_(worker) {}

  // Returns false if there is no task.
  bool RunNext() {
    if (!inside_) EnterScope();
    if (!lane_.Take(runner_state_, *scope_, work_)) return false;
    const int64_t start = lane::NowNs();
    lane::Envelope ending{.task = work_.envelope.task, .kind = lane::Kind::kValue};
    lane::Body reply;
    int64_t end = 0;
    std::optional<UserError> error;
    try {
      const uint64_t earlier_changes = CountKnownBundleChanges();
      error = Invoke(worker_, ItemTry{.item = ending.task}, [&] { reply = Perform(); });
      end = lane::NowNs();
      if (!error && end - start > kQuickestWriteNs) RefuseBundleChanges(earlier_changes);
    } catch (const lane::ProtocolError&) {
      throw;
    } catch (const std::exception&) {
      error = {.exception = CurrentException()};
    }
    if (error) {
      error->timed_out = WasStopped();
      ending.kind = lane::Kind::kFailure;
      reply = lane::Body(std::exchange(error, {})->Describe(lane_.job()).SerializeAsString());
      if (scope_->used()) scope_->resources().CancelChildren();
      CountBundleChanges();  // So that the next task does not answer for this one's.
    }
    if (work_.arguments.attachment() != nullptr) work_.arguments = {};
    // Before the client hears, so that its next task finds the process as it should be.
    if (scope_->used() && scope_->End() && WasStopped()) lane_.NoteStrayThreads();
    ending.time_ns = end != 0 ? end : lane::NowNs();
    ending.seconds = static_cast<float>(ending.time_ns - start) / 1e9F;
    lane_.Finish(runner_state_, work_, ending, std::move(reply));
    if (scope_->used() || HasLeftState()) inside_.reset();
    return true;
  }

  // The lane must not be left with a scope that is gone.
  ~RunnerTurn() { lane_.Drop(runner_state_); }

 private:
  // By its timeout, unless the lane knows of another cause.
  bool WasStopped() const {
    return worker_.interrupted() || (scope_->used() && scope_->context.Done());
  }

  // Whether the next task would see what this one has set, and must not.
  bool HasLeftState() const {
    if (state_.is_none()) return false;
    if (!fresh_context_ || PyDict_Size(state_.ptr()) != fresh_state_size_) return true;
    // It calls the __eq__ of a value that the task has set, which may raise.
    const int is_same = PyObject_RichCompareBool(context_.ptr(), fresh_context_.ptr(), Py_EQ);
    if (is_same < 0) PyErr_Clear();
    return is_same != 1;
  }

  void EnterScope() {
    auto scope = std::make_unique<TaskScope>(lane_);
    scope_ = scope.get();
    scope_object_ = py::cast(std::unique_ptr<Scope>(std::move(scope)));
    const py::tuple given = lane_.helper().attr("context")();
    context_ = ContextFor(scope_object_, py::object(given[0]));
    state_ = given[1];
    fresh_state_size_ = state_.is_none() ? 0 : PyDict_Size(state_.ptr());
    fresh_context_ = py::bool_(given[2]) ? py::object() : Own(PyContext_Copy(context_.ptr()));
    inside_.emplace(worker_, *scope_, context_);
  }

  lane::Body Perform() {
    const py::object value = AwaitHere(Call());
    if (WasStopped()) Raise(InterruptedType()());
    lane::Body reply = Encode(value);
    if (scope_->used()) scope_->resources().Finish();
    return reply;
  }

  py::object Call() {
    const uint64_t limit = lane_.job().engine().config.max_input_bytes();
    if (work_.arguments.bytes().size() > limit || work_.function->bytes().size() > limit) {
      Throw(kTreadle.Get("LimitExceeded"),
            absl::StrCat("the job's input is past the limit of ", limit,
                         " bytes (the daemon's --max-input-size)"));
    }
    if (work_.function != reusable_) LoadFunction();
    py::object arguments = lane::Decode(work_.arguments);
    if (lane::IsPickle(work_.arguments)) {
      arguments = lane_.helper().attr("load_arguments")(arguments);
    } else if (PyTuple_CheckExact(arguments.ptr())) {
      return Own(PyObject_Call(function_.ptr(), arguments.ptr(), nullptr));
    }
    const auto [args, kwargs] = arguments.cast<std::pair<py::tuple, py::dict>>();
    return Own(PyObject_Call(function_.ptr(), args.ptr(), kwargs.ptr()));
  }

  void LoadFunction() {
    reusable_ = nullptr;
    const py::tuple loaded = lane_.helper().attr("load_function")(lane::Decode(*work_.function));
    function_ = loaded[0];
    if (py::bool_(loaded[1])) reusable_ = work_.function;
  }

  lane::Body Encode(const py::object& value) const {
    std::optional<lane::Body> plain = lane::EncodePlain(value);
    return plain ? *std::move(plain)
                 : lane::EncodePickle(lane_.helper().attr("dump_result")(value));
  }

  Lane& lane_;
  Worker& worker_;
  Lane::RunnerState runner_state_;
  lane::Work work_;
  py::object function_;
  std::shared_ptr<const lane::Body> reusable_;  // Where that came from, if it can serve again.
  TaskScope* scope_ = nullptr;
  py::object scope_object_;
  py::object context_;
  py::object state_;
  // As they were before any task. Null if a task could change the context unseen.
  py::object fresh_context_;
  Py_ssize_t fresh_state_size_ = 0;
  std::optional<Worker::Inside> inside_;
};

class Runner {
 public:
  explicit Runner(std::shared_ptr<Lane> lane) : lane_(std::move(lane)) {}
  ~Runner() { lane_->Leave(); }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  Turn Run(Worker& worker) {
    SpanWriter::SetPhase(v1::PHASE_MAP);
    RunnerTurn turn(*lane_, worker);
    while (turn.RunNext()) {
      if (worker.ShouldYield()) return Turn::Yield();
    }
    return Turn::Done();
  }

 private:
  const std::shared_ptr<Lane> lane_;
};

}  // namespace

TaskBody MakeRunner(std::shared_ptr<Lane> lane) {
  return [runner = std::make_shared<Runner>(std::move(lane))](Worker& worker) {
    return runner->Run(worker);
  };
}

}  // namespace treadle::engine
