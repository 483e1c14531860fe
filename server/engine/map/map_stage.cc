#include "server/engine/map/map_stage.h"

#include <algorithm>
#include <ranges>

#include "server/engine/core/coroutine.h"
#include "server/engine/core/invoke.h"
#include "server/engine/core/shared_stage.h"
#include "server/engine/map/plain_data.h"

namespace treadle::engine {
namespace {

using concurrent::Clock;

// A chunk sized by time aims at this: long enough to hide its batch's cost, short enough to share.
constexpr auto kChunkTime = std::chrono::milliseconds(25);
// To share out less than this would cost more than it saves.
constexpr auto kLeastChunkTime = std::chrono::microseconds(500);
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
    // Its code may give up the slot in the middle of the turn.
    if (stage_->claims_ != nullptr && !std::exchange(is_holder_, true)) stage_->CountHolders(+1);
    const Turn turn = RunItems(worker);
    if (!coroutine_) item_ = {};
    if (sink_ != nullptr) sink_->Flush();
    if (stage_->claims_ != nullptr) NoteWhatIsHeld(turn);
    if (coroutine_) Suspend(worker);
    return turn;
  }

 private:
  // When to try the item again. None if it is over.
  using Retry = std::optional<concurrent::Deadline>;

  // At the end of a member's turn.
  void NoteWhatIsHeld(const Turn& turn) {
    const bool has_table = plan_.chunking == Chunking::kByInput && !turn.done && !has_handed_over_;
    const bool holds = items_.size() > 0 || has_table;
    stage_->CountHolders((holds ? 1 : 0) - (std::exchange(is_holder_, holds) ? 1 : 0));
  }

  // A member's table would be stuck behind whatever comes next in its process.
  bool MayYield() {
    if (plan_.chunking != Chunking::kByInput || !MustSettleToYield(job_)) return true;
    return has_handed_over_ = items_.size() == 0 && sink_->HandOver(items_.first);
  }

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
    bool is_to_yield = false;
    while (!job_.context().Done()) {
      if (items_.size() == 0) {
        if (!NextChunk()) break;
        // The last chunk has just been flushed, and the time for that says nothing of the items.
        if (plan_.chunking == Chunking::kByTime) {
          is_to_yield |= worker.ShouldYield();  // It brings the ticks up to date.
          flush_at_ = worker.ticks() + kTicksBetweenFlushes;
        }
      }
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
      is_to_yield |= worker.ShouldYield();
      if (worker.ticks() != ticks || items_.size() == 0)
        sink_->Reach(items_.first, items_.size() == 0);
      const bool yield = is_to_yield && MayYield();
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
    const ChunkSize wanted{
        .least = static_cast<uint64_t>(finished * kLeastChunkTime / took),
        .most = std::min<uint64_t>(finished * kMaxGrowth, finished * kChunkTime / took)};
    const bool singly = plan_.chunking == Chunking::kOneByOne;
    if (sink_ != nullptr && !singly) sink_->Flush();
    const std::optional<Chunk> chunk = stage_->Claim(wanted, next_chunk_);
    if (!chunk && sink_ != nullptr) sink_->Close();
    if (!chunk) return false;
    if (sink_ == nullptr) sink_ = plan_.make_sink(function_);
    sink_->BeginChunk(chunk->number, chunk->items.first);
    has_handed_over_ = false;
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
      return Fail({.exception = ValueOf(error)});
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

  uint64_t next_chunk_ = 0;
  Range items_;  // What is left of the chunk.
  uint64_t chunk_first_ = 0;
  concurrent::Deadline chunk_began_;
  uint32_t tries_ = 0;  // Failed ones, of the first of `items_`.
  uint64_t flush_at_ = 0;
  bool asleep_ = false;
  bool is_holder_ = false;
  bool has_handed_over_ = false;
};

MapStage::MapStage(Job& job, Plan plan)
    : job_(job), plan_(std::move(plan)), chunks_(ChunksOf(*plan_.source).size()) {
  for (const v1::Failure& failure : job.attempt().condemned()) {
    poison_items_[failure.item_index()] = &failure;
  }
  has_uniform_items_ = poison_items_.empty() && job.options().item_timeout_seconds() == 0;
}

RangeSet MapStage::ChunksOf(const Source& source) {
  return FirstUnits(std::min(source.total(), kChunksByInput));
}

void MapStage::Start(const RangeSet& units) {
  const size_t workers = job_.engine().config.workers();
  const size_t limit = job_.options().concurrency();
  Open(units, limit == 0 ? workers : std::min(workers, limit), /*suspects=*/false);
}

void MapStage::StartOnSuspects(const RangeSet& suspects) { Open(suspects, 1, true); }

void MapStage::StartAsMember(RangeSet own, const std::function<void()>& complete) {
  claims_ = job_.claims();
  if (const MutexLock lock(mutex_); true) unclaimed_ = std::move(own);
  WorkUntilComplete(job_, [self = shared_from_this()] { self->Start({}); }, complete);
}

void MapStage::Widen() {
  if (const MutexLock lock(mutex_); !runs_suspects_ && !std::exchange(widened_, true)) {
    const size_t limit = job_.options().concurrency();
    const size_t affordable = job_.engine().config.workers() + plan_.function->SpareCopies();
    const size_t in_all = limit == 0 ? std::min(kDefaultConcurrency, affordable) : limit;
    const internal::Member& member = job_.attempt().member();
    const size_t members = std::max(member.count(), 1U);
    width_ = std::max<size_t>((in_all + members - 1 - member.index()) / members, 1);
  }
  SpawnTasks();
}

void MapStage::Open(const RangeSet& units, size_t tasks, bool suspects) {
  job_.SetPhase(v1::PHASE_MAP);
  {
    const MutexLock lock(mutex_);
    if (!widened_) width_ = tasks;
    runs_suspects_ = suspects;
    ends_by_later_items_.clear();
    for (const auto& [first, end] : std::views::reverse(units.ranges())) {
      if (plan_.chunking != Chunking::kOneByOne) {
        unclaimed_.Add({first, end});
      } else {
        ends_by_later_items_[uncut_items_] = end;
        uncut_items_ += end - first;
      }
    }
  }
  SpawnTasks();
}

std::optional<MapStage::Chunk> MapStage::Claim(ChunkSize wanted, uint64_t& next) {
  if (std::optional<Chunk> one = CutOne()) return one;
  const MutexLock lock(mutex_);
  while (const std::optional<Range> units = ClaimUnitsLocked(wanted, next)) {
    if (plan_.chunking != Chunking::kByInput) return Chunk{.items = *units};
    next = units->end;
    const Range items = ItemsOfChunk(units->first);
    if (items.size() > 0) return Chunk{.items = items, .number = units->first};
  }
  --tasks_;
  return std::nullopt;
}

std::optional<Range> MapStage::ClaimUnitsLocked(ChunkSize wanted, uint64_t next) {
  const auto pick = [&](const RangeSet& left) {
    if (plan_.chunking == Chunking::kByInput) return PickChunk(left, next);
    const size_t members = std::max(job_.attempt().member().count(), 1U);
    return PickItems(left, plan_.chunking == Chunking::kByTime ? wanted : ChunkSize(),
                     width_ * members);
  };
  if (unclaimed_.empty()) return claims_ != nullptr ? claims_->Claim(pick) : std::nullopt;
  // What a member has for itself must not be in a chunk that it could give back.
  const Range units = claims_ != nullptr ? unclaimed_.Front(1) : pick(unclaimed_);
  unclaimed_.Remove(units);
  return units;
}

// Without those that are finished.
Range MapStage::ItemsOfChunk(uint64_t number) const {
  const auto first_of = [this](unsigned __int128 chunk) {
    return static_cast<uint64_t>(chunk * plan_.source->total() / chunks_);
  };
  Range items{first_of(number), first_of(number + 1)};
  for (auto it = plan_.finished.find(items.first);
       it != plan_.finished.end() && it->first < items.end && it->first == items.first; ++it) {
    items.first = it->second;
  }
  return items;
}

void MapStage::CountHolders(int change) {
  MutexLock lock(mutex_);
  const bool holds_nothing = (holders_ += change) == 0 && unclaimed_.empty();
  lock.unlock();
  if (holds_nothing) Settle(job_, plan_.output);
}

std::optional<MapStage::Chunk> MapStage::CutOne() {
  uint64_t left = uncut_items_;
  while (left != 0 && !uncut_items_.compare_exchange_weak(left, left - 1)) {
  }
  if (left == 0) return std::nullopt;
  const auto& [later, end] = *std::prev(ends_by_later_items_.lower_bound(left));
  return Chunk{.items = {end - (left - later), end - (left - later) + 1}};
}

void MapStage::GiveBack(Range items) {
  if (claims_ != nullptr) {
    claims_->GiveBack(items);
  } else {
    const MutexLock lock(mutex_);
    unclaimed_.Add(items);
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
    const uint64_t shared = claims_ != nullptr ? claims_->CountUnclaimed() : 0;
    added = std::min(wanted - std::min(wanted, tasks_), unclaimed_.size() + uncut_items_ + shared);
    tasks_ += added;
  }
  for (; added > 0; --added) {
    job_.Spawn([task = std::make_shared<MapTask>(shared_from_this())](Worker& worker) {
      return task->Run(worker);
    });
  }
}

RangeSet ExtractSuspects(const Job& job, RangeSet& items) {
  RangeSet suspects;
  for (const uint64_t item : job.attempt().suspects()) {
    if (items.Contains(item)) suspects.Add({item, item + 1});
  }
  items.Remove(suspects);
  return suspects;
}

}  // namespace treadle::engine
