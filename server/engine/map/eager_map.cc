#include "server/engine/map/eager_map.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "server/concurrent/channel.h"
#include "server/engine/core/coroutine.h"
#include "server/engine/map/value_size.h"

namespace treadle::engine {
namespace {

using concurrent::Clock;

constexpr auto kLongestHold = std::chrono::milliseconds(1);
// The most that a map task leaves for the watchdog, which cannot wait for room in the store.
constexpr size_t kMostHeldBytes = size_t{256} << 10;

// The values of all map tasks, so that those of neighbouring items share a batch.
class Outbox {
 public:
  using Value = std::pair<uint64_t, py::object>;

  // One for each worker, on its own cache line, so that map tasks seldom share a lock.
  struct alignas(64) Tray {
    // Returns whether it is full.
    bool Add(uint64_t index, py::object value) {
      const MutexLock lock(mutex);
      size.Add(value);
      values.emplace_back(index, std::move(value));
      return size.bytes() >= kMostHeldBytes;
    }

    PythonMutex mutex;
    std::vector<Value> values;
    BatchSize size;
  };

  explicit Outbox(Job& job) : job_(job), trays_(job.engine().config.workers()) {}

  Tray& NextTray() { return trays_[next_tray_++ % trays_.size()]; }

  // Of the map tasks that find it due, one sends and the others go on.
  void FlushIfDue() {
    const concurrent::Deadline now = Clock::now();
    concurrent::Deadline due = due_.load(std::memory_order_relaxed);
    if (now >= due && due_.compare_exchange_strong(due, now + kLongestHold)) Flush();
  }

  void Flush() {
    // The one that is sending may have given up its slot, and will then need another.
    auto free = sending_.SendCase({});
    if (concurrent::Select({&free}, Clock::now() + Worker::kShortWait) == concurrent::kNoCase) {
      Worker::Current()->WaitForStore([this] { sending_.Send({}); });
    }
    SendAll();
  }

  // For the watchdog. A map task that is sending may be waiting for room in the store.
  void FlushUnlessBusy() {
    if (sending_.TrySend({})) SendAll();
  }

 private:
  void SendAll() {
    // Held to the end, so that the job cannot end while the watchdog still has some of its values.
    const absl::Cleanup release = [this] { sending_.TryReceive(); };
    due_ = Clock::now() + kLongestHold;
    std::vector<Value> values;
    for (Tray& tray : trays_) {
      const MutexLock lock(tray.mutex);
      // Its map task is about to send it.
      if (tray.size.bytes() >= kMostHeldBytes && Worker::Current() == nullptr) continue;
      std::ranges::move(tray.values, std::back_inserter(values));
      tray.values.clear();
      tray.size.Clear();
    }
    if (values.empty()) return;
    const SpanWriter::ScopedPhase encoding(v1::PHASE_ENCODE);
    std::ranges::sort(values, {}, &Value::first);
    for (size_t at = 0; at < values.size();) {
      const uint64_t first = values[at].first;
      py::list run;
      for (; at < values.size() && values[at].first == first + run.size(); ++at) {
        run.append(values[at].second);
      }
      SendBatch(job_, first, run.size(), Store(job_, job_.codec(), Encode(run)));
      job_.Advance(run.size());
    }
  }

  Job& job_;
  concurrent::Channel<std::monostate> sending_{1};  // Full while a thread sends.
  std::atomic<concurrent::Deadline> due_ = Clock::now() + kLongestHold;
  std::vector<Tray> trays_;
  std::atomic<size_t> next_tray_ = 0;
};

// Each item is an executor's task, so what it starts is its own, and ends with it, as in a lane.
class EagerScope final : public Scope {
 public:
  using Scope::Scope;

  void BeginTask() { in_task_ = true; }
  // Comes when a task's function has returned. Throws what JobResources::Finish() does.
  void FinishTask() {
    if (JobResources* used = current_) used->Finish();
  }
  // Comes after each task.
  void EndTask(bool was_stopped) {
    JobResources* used = nullptr;
    if (const MutexLock lock(mutex_); true) {
      in_task_ = false;
      used = current_;
    }
    if (used == nullptr) return;
    const bool threads_left = used->Release([this](std::string_view text) { Write(text); });
    if ((threads_left && was_stopped) || used->HasRoutines()) job->NoteStrayThreads();
    current_ = nullptr;
  }

  JobResources& resources() override {
    const MutexLock lock(mutex_);
    if (current_ == nullptr && in_task_) current_ = &all_.emplace_back();
    JobResources* used = current_;
    return used != nullptr ? *used : job->resources();
  }
  size_t Tasks() override { return 1; }
  void OnInterrupt(uint64_t /*item*/, bool /*late*/) override {
    if (JobResources* used = current_) used->Interrupt();
  }

 private:
  concurrent::Mutex mutex_;
  std::deque<JobResources> all_
      ABSL_GUARDED_BY(mutex_);  // A routine that will not stop still refers to its task's.
  std::atomic<bool> in_task_ = false;
  std::atomic<JobResources*> current_ = nullptr;
};

class EagerSink final : public Sink {
 public:
  EagerSink(Job& job, std::shared_ptr<Outbox> outbox, py::object function)
      : job_(job), outbox_(std::move(outbox)), function_(std::move(function)) {}

  void SetFunction(py::object function) override { function_ = std::move(function); }
  void Process(uint64_t index, py::handle item, Feed* /*feed*/) override {
    py::object value = RunTask(item);
    if (!job_.context().Done()) is_tray_full_ = tray_.Add(index, std::move(value));
  }
  void Accept() override { is_tray_full_ ? outbox_->Flush() : outbox_->FlushIfDue(); }
  void Flush() override { outbox_->Flush(); }

 private:
  py::object RunTask(py::handle item) {
    const Worker& worker = *Worker::Current();
    auto& scope = dynamic_cast<EagerScope&>(*worker.scope());
    scope.BeginTask();
    const absl::Cleanup end = [&] { scope.EndTask(worker.interrupted() || job_.context().Done()); };
    py::object value = AwaitHere(Own(PyObject_CallOneArg(function_.ptr(), item.ptr())));
    scope.FinishTask();
    return value;
  }

  Job& job_;
  const std::shared_ptr<Outbox> outbox_;
  Outbox::Tray& tray_ = outbox_->NextTray();
  bool is_tray_full_ = false;
  py::object function_;
};

}  // namespace

MapStage::Plan PlanEagerly(Job& job, std::shared_ptr<Source> source,
                           std::shared_ptr<Callable> function) {
  job.SetScopeFactory([](const std::shared_ptr<Job>& owner) -> std::unique_ptr<Scope> {
    return std::make_unique<EagerScope>(owner);
  });
  const auto outbox = std::make_shared<Outbox>(job);
  job.OnTick([&job, weak = std::weak_ptr(outbox)] {
    try {
      if (const std::shared_ptr<Outbox> alive = weak.lock()) alive->FlushUnlessBusy();
    } catch (const std::exception&) {
      job.Fail(Describe(job, CurrentException()));
    }
  });
  return {.source = std::move(source),
          .function = std::move(function),
          .chunking = MapStage::Chunking::kOneByOne,
          .make_sink = [&job, outbox](py::object copy) {
            return std::make_unique<EagerSink>(job, outbox, std::move(copy));
          }};
}

}  // namespace treadle::engine
