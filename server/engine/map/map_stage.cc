#include "server/engine/map/map_stage.h"

#include <algorithm>
#include <ranges>

#include "server/engine/core/coroutine.h"
#include "server/engine/core/invoke.h"
#include "server/engine/map/plain_data.h"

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
    // The task that started the stage may still be on its worker, and share a suspect's blame.
    if (sink_ == nullptr && stage_->runs_suspects_ && !job_.IsAlone()) {
      return Turn::SleepUntil(Clock::now() + std::chrono::milliseconds(1));
    }
    if (std::exchange(asleep_, false)) stage_->SpawnTasks(-1);
    const Callable::Use use(*plan_.function, worker, own_copy_);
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
  // When to try the item again. None if it is over.
  using Retry = std::optional<concurrent::Deadline>;

  // Another task may be running it before this has returned.
  void Suspend(Worker& worker) {
    if (!own_copy_) own_copy_ = plan_.function->Detach(worker);
    Shorten(1);
    stage_->Widen();
    AwaitCoroutine(std::move(coroutine_), items_.first,
                   [self = shared_from_this()](Outcome awaited) -> TaskBody {
                     self->awaited_ = std::move(awaited);
                     return [self](Worker& next) { return self->Run(next); };
                   });
  }

  Turn RunItems(Worker& worker) {
    while (!job_.context().Done()) {
      if (items_.size() == 0 && !NextChunk()) break;
      const Retry retry = awaited_ ? FinishItem() : RunItem(worker);
      if (coroutine_) break;
      if (retry) {
        ++tries_;
        asleep_ = true;
        Shorten(1);
        stage_->SpawnTasks(+1);
        return Turn::SleepUntil(*retry);
      }
      ++items_.first;
      tries_ = 0;
      const uint64_t ticks = worker.ticks();
      const bool yield = worker.ShouldYield();
      if (worker.ticks() != ticks || items_.size() == 0)
        sink_->Reach(items_.first, items_.size() == 0);
      if (yield || worker.ticks() >= flush_at_) {
        // The items have turned out slower than those before them, or the task is about to wait.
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
    const bool singly = plan_.chunking == Chunking::kOneByOne;
    if (sink_ != nullptr && !singly) sink_->Flush();
    const std::optional<Chunk> chunk = stage_->Claim(wanted, own_chunks_);
    if (!chunk && sink_ != nullptr) sink_->Close();
    if (!chunk) return false;
    if (sink_ == nullptr) sink_ = plan_.make_sink(function_);
    sink_->BeginChunk(chunk->number, chunk->items.first);
    items_ = chunk->items;
    chunk_first_ = items_.first;
    chunk_began_ = now;
    return true;
  }

  // Leaves all but the next `keep` items of the chunk to other map tasks, where chunks may vary.
  void Shorten(uint64_t keep) {
    if (plan_.chunking != Chunking::kByTime || items_.size() <= keep) return;
    stage_->GiveBack({items_.first + keep, items_.end});
    items_.end = items_.first + keep;
    chunk_first_ = items_.end;  // Its earlier items say nothing of the next, so start small again.
  }

  Retry RunItem(Worker& worker) {
    const uint64_t index = items_.first;
    if (!block_.Contains(index)) {
      if (block_.block != nullptr) stage_->memory_.CollectIfTight();
      block_ = plan_.source->BlockOf(index);
    }
    try {
      item_ = block_.Item(index, std::move(item_));
      // A try that has failed may have changed the item, and so may an isolation run.
      const bool may_have_changed = tries_ > 0 || plan_.is_isolation_run;
      if (may_have_changed && !IsUnsharedPlainData(item_.ptr(), /*alone=*/false)) {
        item_ = plan_.source->Reload(index);
      }
    } catch (const py::error_already_set& error) {
      return Fail({.exception = error.value()});
    }
    if (const auto poison = stage_->poison_items_.find(index);
        poison != stage_->poison_items_.end()) {
      return plan_.is_isolation_run ? std::nullopt : Reject(WithItem(job_, *poison->second, item_));
    }
    worker_ = &worker;
    Feed* const feed = tries_ == 0 && stage_->has_uniform_items_ ? this : nullptr;
    const auto process = [&] { sink_->Process(index, item_, feed); };
    if (const auto error = Invoke(worker, ItemTry{index, tries_}, process)) return Fail(*error);
    coroutine_ = sink_->TakeCoroutine();
    if (!coroutine_) sink_->Accept();
    return std::nullopt;
  }

  Item Next() override {
    const uint64_t index = items_.first + 1;
    if (index == items_.end || !block_.Contains(index) || worker_->IsTickDue() ||
        job_.context().Done() || in_forked_child) {
      return {};
    }
    try {
      item_ = block_.Item(index, std::move(item_));
    } catch (const py::error_already_set&) {
      return {};  // RunItem() meets the same error, as that item's.
    }
    items_.first = index;
    worker_->MoveToItem(index);
    return {.index = index, .object = item_};
  }

  Retry FinishItem() {
    const Outcome awaited = *std::exchange(awaited_, std::nullopt);
    if (awaited.error) return Fail(*awaited.error);
    sink_->Complete(items_.first, awaited.value);
    sink_->Accept();
    return std::nullopt;
  }

  Retry Fail(const UserError& error) {
    if (job_.context().Done() || plan_.is_isolation_run) return std::nullopt;
    const Retry retry = item_ ? job_.retry_policy().NextTry(error, tries_ + 1) : std::nullopt;
    return retry ? retry : Reject(error.Describe(job_, FailedItem{items_.first, item_}));
  }

  Retry Reject(v1::Failure failure) {
    sink_->Flush();
    job_.retry_policy().FailItem(std::move(failure));
    return std::nullopt;
  }

  const std::shared_ptr<MapStage> stage_;
  Job& job_;
  const Plan& plan_ = stage_->plan_;
  std::optional<Callable::Copy> own_copy_;  // Once its items have turned out to be coroutines.
  py::object function_;
  std::unique_ptr<Sink> sink_;
  Source::BlockRef block_;
  py::object item_;           // The latest.
  Worker* worker_ = nullptr;  // During Sink::Process().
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
  if (const MutexLock lock(mutex_); !runs_suspects_ && !std::exchange(widened_, true)) {
    const size_t limit = job_.options().concurrency();
    const size_t affordable = job_.engine().config.workers() + plan_.function->SpareCopies();
    width_ = limit == 0 ? std::min(kDefaultConcurrency, affordable) : limit;
  }
  SpawnTasks();
}

void MapStage::Open(const std::vector<Range>& ranges, size_t tasks, bool suspects) {
  job_.SetPhase(v1::PHASE_MAP);
  {
    const MutexLock lock(mutex_);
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

std::optional<MapStage::Chunk> MapStage::Claim(uint64_t wanted, ChunkRanges::Range*& own) {
  std::optional<Chunk> chunk;
  if (plan_.chunking == Chunking::kOneByOne) chunk = CutOne();
  if (chunk) return chunk;
  const MutexLock lock(mutex_);
  if (plan_.chunking == Chunking::kByInput) chunk = CutByInputLocked(own);
  if (plan_.chunking == Chunking::kByTime) chunk = CutByTimeLocked(wanted);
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

std::optional<MapStage::Chunk> MapStage::CutByInputLocked(ChunkRanges::Range*& own) {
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

std::optional<MapStage::Chunk> MapStage::CutByTimeLocked(uint64_t wanted) {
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
    const MutexLock lock(mutex_);
    unclaimed_[items.first] = items.end;
    unclaimed_items_ += items.size();
  }
  SpawnTasks();
}

void MapStage::SpawnTasks(int more_asleep) {
  size_t added = 0;
  {
    const MutexLock lock(mutex_);
    asleep_ += more_asleep;
    const bool strict = runs_suspects_ || widened_ || job_.options().concurrency() != 0;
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
