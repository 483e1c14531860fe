#include "server/engine/map/map_stage.h"

#include <algorithm>
#include <random>
#include <ranges>

#include "server/engine/core/coroutine.h"
#include "server/engine/map/plain_data.h"
#include "server/scheduler/backoff.h"

namespace treadle::engine {
namespace {

using concurrent::Clock;

// A chunk sized by time aims at this: long enough to hide its batch's cost, short enough to share.
constexpr auto kChunkTime = std::chrono::milliseconds(25);
// Enough for 64 workers to finish within a few percent of each other.
constexpr uint64_t kChunksByInput = 1024;
constexpr uint64_t kMaxGrowth = 16;
constexpr uint64_t kTicksBetweenFlushes = 10;
// Map tasks that take the place of those whose item is waiting for its retry.
constexpr size_t kMaxSpareTasks = 32;
constexpr size_t kDefaultConcurrency = 100;

}  // namespace

class MapStage::MapTask final : public std::enable_shared_from_this<MapTask>, Feed {
 public:
  explicit MapTask(std::shared_ptr<MapStage> stage)
      : stage_(std::move(stage)), job_(stage_->job_) {}

  Turn Run(Worker& worker) {
    if (job_.context().Done()) return Turn::Done();
    // The task that started the stage may still be on its worker, and would share a suspect's
    // blame.
    if (sink_ == nullptr && stage_->RunsSuspects() && !job_.IsAlone()) {
      return Turn::SleepUntil(Clock::now() + std::chrono::milliseconds(1));
    }
    if (std::exchange(asleep_, false)) stage_->SpawnTasks(-1);
    const Callable::Use use(*stage_->plan_.function, worker, own_copy_);
    if (!function_.is(use.function())) {
      function_ = use.function();
      if (sink_ != nullptr) sink_->SetFunction(function_);
    }
    flush_at_ = worker.ticks() + kTicksBetweenFlushes;
    const Turn turn = RunItems(worker);
    if (!coroutine_) item_ = {};
    if (sink_ != nullptr) sink_->Flush();
    if (coroutine_) Suspend(worker);
    return turn;
  }

 private:
  // Another task may be running it before this has returned.
  void Suspend(Worker& worker) {
    if (!own_copy_) own_copy_ = stage_->plan_.function->Detach(worker);
    Shorten(1);
    stage_->Widen();
    AwaitCoroutine(worker, std::move(coroutine_), items_.first,
                   [self = shared_from_this()](Outcome awaited) -> TaskBody {
                     self->awaited_ = std::move(awaited);
                     return [self](Worker& next) { return self->Run(next); };
                   });
  }

  Turn RunItems(Worker& worker) {
    while (!job_.context().Done()) {
      if (items_.size() == 0 && !NextChunk()) break;
      const bool over = awaited_ ? FinishItem(worker) : RunItem(worker);
      if (coroutine_) break;
      if (!over) {
        thread_local std::minstd_rand random(std::random_device{}());
        asleep_ = true;
        Shorten(1);
        stage_->SpawnTasks(+1);
        return Turn::SleepUntil(Clock::now() + scheduler::Backoff(++tries_, random));
      }
      ++items_.first;
      tries_ = 0;
      const uint64_t ticks = worker.ticks();
      const bool yield = worker.ShouldYield();
      if (worker.ticks() != ticks || items_.size() == 0)
        sink_->Reach(items_.first, items_.size() == 0);
      if (yield || worker.ticks() >= flush_at_) {
        // The items have turned out slower than those before them, or the map task is about to
        // wait.
        Shorten(0);
        if (yield) return Turn::Yield();
        sink_->Flush();
        flush_at_ = worker.ticks() + kTicksBetweenFlushes;
      }
    }
    return Turn::Done();
  }

  bool NextChunk() {
    const concurrent::Deadline now = Clock::now();
    const uint64_t finished = items_.end - chunk_first_;
    const auto took = std::max<Clock::duration>(now - chunk_began_, std::chrono::microseconds(1));
    const uint64_t wanted = std::min<uint64_t>(finished * kMaxGrowth, finished * kChunkTime / took);
    const bool singly = stage_->plan_.chunking == Chunking::kOneByOne;
    if (sink_ != nullptr && !singly) sink_->Flush();
    const std::optional<Chunk> chunk = stage_->Claim(wanted, own_chunks_);
    if (!chunk && sink_ != nullptr) sink_->Close();
    if (!chunk) return false;
    if (sink_ == nullptr) sink_ = stage_->plan_.make_sink(*stage_, function_);
    sink_->BeginChunk(chunk->number, chunk->items.first);
    items_ = chunk->items;
    chunk_first_ = items_.first;
    chunk_began_ = now;
    return true;
  }

  // Leaves all but the next `keep` items of the chunk to other map tasks, where chunks may vary.
  void Shorten(uint64_t keep) {
    if (stage_->plan_.chunking != Chunking::kByTime || items_.size() <= keep) return;
    stage_->GiveBack({items_.first + keep, items_.end});
    items_.end = items_.first + keep;
    chunk_first_ = items_.end;  // Its earlier items say nothing of the next, so start small again.
  }

  // Returns false if the item is to be tried again.
  bool RunItem(Worker& worker) {
    const uint64_t index = items_.first;
    if (!block_.Contains(index)) {
      if (block_.block != nullptr) stage_->memory_.CollectIfTight();
      block_ = stage_->plan_.source->BlockOf(index);
    }
    py::object& item = item_;
    const v1::Failure* poison = nullptr;
    if (const auto found = stage_->poison_items_.find(index);
        found != stage_->poison_items_.end()) {
      poison = found->second;
    }
    try {
      item = block_.Item(index, std::move(item));
      // A try that has failed may have changed the item, and so may an isolation run.
      if ((tries_ > 0 || stage_->plan_.is_isolation_run) &&
          !IsUnsharedPlainData(item.ptr(), /*alone=*/false)) {
        item = stage_->plan_.source->Reload(index);
      }
      if (poison == nullptr) {
        const Worker::UserCode running(worker, index, tries_);
        running_ = {.worker = &worker, .code = &running};
        sink_->Process(index, item, tries_ == 0 && stage_->has_uniform_items_ ? this : nullptr);
      }
    } catch (const py::error_already_set& error) {
      return Fail({.exception = error.value(), .timed_out = item && worker.interrupted()});
    }
    if (poison == nullptr) {
      coroutine_ = sink_->TakeCoroutine();
      if (!coroutine_) sink_->Accept(worker);
    } else if (!stage_->plan_.is_isolation_run) {
      Reject(WithItem(job_, *poison, item));
    }
    return true;
  }

  Item Next() override {
    const uint64_t index = items_.first + 1;
    if (index == items_.end || !block_.Contains(index) || running_.worker->IsTickDue() ||
        job_.context().Done() || Worker::InForkedChild()) {
      return {};
    }
    try {
      item_ = block_.Item(index, std::move(item_));
    } catch (const py::error_already_set&) {
      return {};  // RunItem() meets the same error, as that item's.
    }
    items_.first = index;
    running_.code->MoveTo(index);
    return {.index = index, .object = item_};
  }

  // These return what RunItem() does.

  bool FinishItem(Worker& worker) {
    const Outcome awaited = *std::exchange(awaited_, std::nullopt);
    if (awaited.error) return Fail(*awaited.error);
    sink_->Complete(items_.first, awaited.value);
    sink_->Accept(worker);
    return true;
  }

  bool Fail(const UserError& error) {
    if (job_.context().Done() || stage_->plan_.is_isolation_run) return true;
    if (item_ && tries_ < job_.options().retries() && error.IsRetryable(job_)) return false;
    Reject(error.Describe(job_, FailedItem{.index = items_.first, .item = item_}));
    return true;
  }

  void Reject(v1::Failure failure) {
    sink_->Flush();
    stage_->Reject(std::move(failure));
  }

  const std::shared_ptr<MapStage> stage_;
  Job& job_;
  std::optional<Callable::Copy> own_copy_;  // Once its items have turned out to be coroutines.
  py::object function_;
  std::unique_ptr<Sink> sink_;
  Source::BlockRef block_;
  py::object item_;  // The latest.
  struct {
    const Worker* worker = nullptr;
    const Worker::UserCode* code = nullptr;
  } running_;  // During Sink::Process().
  py::object coroutine_;
  std::optional<Outcome> awaited_;

  ChunkRanges::Range* own_chunks_ = nullptr;
  Range items_;  // What is left of the chunk.
  uint64_t chunk_first_ = 0;
  concurrent::Deadline chunk_began_;
  uint32_t tries_ = 0;  // Failed ones, of the first of `items_`.
  uint64_t flush_at_ = 0;
  bool asleep_ = false;
};

MapStage::MapStage(Job& job, Plan plan)
    : job_(job),
      plan_(std::move(plan)),
      failed_items_(job.attempt().failed_items()),
      chunks_(std::min(plan_.source->total(), kChunksByInput)) {
  for (const v1::Failure& failure : job.attempt().condemned()) {
    poison_items_[failure.item_index()] = &failure;
  }
  has_uniform_items_ = poison_items_.empty() && job.options().item_timeout_seconds() == 0;
}

void MapStage::Start(const std::vector<Range>& ranges, size_t tasks) {
  const size_t limit = job_.options().concurrency();
  Open(ranges, limit == 0 ? tasks : std::min(tasks, limit), /*suspects=*/false);
}

void MapStage::StartOnSuspects(const std::vector<Range>& suspects) { Open(suspects, 1, true); }

void MapStage::Widen() {
  if (const std::scoped_lock lock(mutex_); !runs_suspects_ && !std::exchange(widened_, true)) {
    const size_t limit = job_.options().concurrency();
    const size_t affordable = job_.engine().settings.workers + plan_.function->SpareCopies();
    width_ = limit == 0 ? std::min(kDefaultConcurrency, affordable) : limit;
  }
  SpawnTasks();
}

void MapStage::Open(const std::vector<Range>& ranges, size_t tasks, bool suspects) {
  job_.SetPhase(v1::PHASE_MAP);
  {
    const std::scoped_lock lock(mutex_);
    width_ = tasks;
    runs_suspects_ = suspects;
    ends_by_later_items_.clear();
    for (const Range& range : std::views::reverse(ranges)) {
      if (range.size() == 0) continue;
      if (plan_.chunking == Chunking::kByTime) unclaimed_[range.first] = range.end;
      if (plan_.chunking == Chunking::kOneByOne) ends_by_later_items_[unclaimed_items_] = range.end;
      unclaimed_items_ += range.size();
    }
  }
  SpawnTasks();
}

void MapStage::Reject(v1::Failure failure) {
  const v1::JobOptions& options = job_.options();
  const bool tolerant = options.on_error() != v1::ON_ERROR_UNSPECIFIED;
  if (!tolerant || (options.has_max_errors() && ++failed_items_ > options.max_errors())) {
    return job_.Fail(std::move(failure));
  }
  internal::Report report;
  *report.mutable_item_failed() = std::move(failure);
  job_.Send(std::move(report));
  job_.Advance(1);
}

std::optional<MapStage::Chunk> MapStage::Claim(uint64_t wanted, ChunkRanges::Range*& own) {
  std::optional<Chunk> chunk;
  if (plan_.chunking == Chunking::kOneByOne) chunk = CutOne();
  if (chunk) return chunk;
  const std::scoped_lock lock(mutex_);
  if (plan_.chunking == Chunking::kByInput) chunk = CutByInput(own);
  if (plan_.chunking == Chunking::kByTime) chunk = CutByTime(wanted);
  if (!chunk) --tasks_;
  return chunk;
}

std::optional<MapStage::Chunk> MapStage::CutOne() {
  uint64_t left = unclaimed_items_;
  while (left != 0 && !unclaimed_items_.compare_exchange_weak(left, left - 1)) {
  }
  if (left == 0) return std::nullopt;
  const auto& [later, end] = *std::prev(ends_by_later_items_.lower_bound(left));
  return Chunk{.items = {end - (left - later), end - (left - later) + 1}};
}

std::optional<MapStage::Chunk> MapStage::CutByInput(ChunkRanges::Range*& own) {
  const auto first_of = [this](unsigned __int128 number) {
    return static_cast<uint64_t>(number * plan_.source->total() / chunks_);
  };
  while (const std::optional<uint64_t> number = ranges_.Take(own)) {
    Range items{first_of(*number), first_of(*number + 1)};
    unclaimed_items_ -= items.size();
    for (auto it = plan_.finished.find(items.first);
         it != plan_.finished.end() && it->first < items.end && it->first == items.first; ++it) {
      items.first = it->second;
    }
    if (items.size() > 0) return Chunk{.items = items, .number = *number};
  }
  return std::nullopt;
}

std::optional<MapStage::Chunk> MapStage::CutByTime(uint64_t wanted) {
  if (unclaimed_.empty()) return std::nullopt;
  // Chunks shrink towards the end, so that the map tasks finish together.
  const uint64_t size = std::min(wanted, unclaimed_items_ / (2 * width_));
  auto range = unclaimed_.extract(unclaimed_.begin());
  const Range items{range.key(),
                    std::min(range.mapped(), range.key() + std::max<uint64_t>(size, 1))};
  range.key() = items.end;
  if (range.key() < range.mapped()) unclaimed_.insert(std::move(range));
  unclaimed_items_ -= items.size();
  return Chunk{.items = items};
}

void MapStage::GiveBack(Range items) {
  {
    const std::scoped_lock lock(mutex_);
    unclaimed_[items.first] = items.end;
    unclaimed_items_ += items.size();
  }
  SpawnTasks();
}

void MapStage::SpawnTasks(int more_asleep) {
  size_t added = 0;
  {
    const std::scoped_lock lock(mutex_);
    asleep_ += more_asleep;
    const bool strict = RunsSuspects() || widened_ || job_.options().concurrency() != 0;
    const size_t spare = strict ? 0 : kMaxSpareTasks;
    const size_t wanted = width_ + std::min(asleep_, spare);
    added = std::min<uint64_t>(wanted - std::min(wanted, tasks_), unclaimed_items_);
    tasks_ += added;
  }
  for (; added > 0; --added) {
    job_.Spawn([task = std::make_shared<MapTask>(shared_from_this())](Worker& worker) {
      return task->Run(worker);
    });
  }
}

std::vector<Range> ExtractSuspects(const Job& job, std::vector<Range>& ranges) {
  std::vector<Range> suspects;
  for (const uint64_t item : job.attempt().suspects()) {
    const auto range = std::ranges::upper_bound(ranges, item, {}, &Range::end);
    if (range == ranges.end() || item < range->first) continue;
    suspects.push_back({item, item + 1});
    ranges.insert(range, {std::exchange(range->first, item + 1), item});
  }
  return suspects;
}

}  // namespace treadle::engine
