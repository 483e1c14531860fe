#include "server/engine/mapreduce/importer.h"

#include <algorithm>
#include <random>

#include "server/engine/core/payloads.h"
#include "server/engine/core/worker.h"
#include "server/engine/mapreduce/run_format.h"

namespace treadle::engine {
namespace {

// It measures its runs each time that it has taken in so much.
constexpr size_t kBytesBetweenChecks = size_t{256} << 10;

// A task that claims blocks of pieces.
class Importer {
 public:
  Importer(Job& job, const v1::Pieces& pieces, std::shared_ptr<Shuffle> shuffle, bool collects,
           std::shared_ptr<std::atomic<int>> next_block)
      : job_(job),
        pieces_(pieces),
        shuffle_(std::move(shuffle)),
        next_block_(std::move(next_block)),
        runs_(shuffle_->AddTask()),
        random_(job.id()) {
    runs_->collects = collects;
  }

  Turn Work(Worker& worker) {
    while (!job_.context().Done()) {
      if (frames_.empty()) {
        const int number = (*next_block_)++;
        if (number >= pieces_.blocks_size()) break;
        frames_ = block_ = Read(job_, pieces_.blocks(number));
      } else {
        AddFrame();
      }
      if (worker.ShouldYield()) return Turn::Yield();
    }
    return Turn::Done();
  }

 private:
  void AddFrame() {
    std::optional<std::string> bytes;
    if (const py::gil_scoped_release detached; true) bytes = TakeFrame(frames_);
    if (!bytes) throw std::runtime_error("a piece from another host is damaged");
    Run run = Deserialize(*bytes);
    if (run.keys.empty()) {
      run.ForEachGroup([&](const Group& group) {
        runs_->plain.at(runs_->PartitionOf(HashKey(group.key()))).Copy(run, group);
      });
    } else {
      runs_->AddAsGeneral(run);
    }
    unchecked_ += bytes->size();
    if (unchecked_ >= kBytesBetweenChecks) SpillIfOverBudget();
  }

  void SpillIfOverBudget() {
    unchecked_ = 0;
    const double weight = runs_->SampleWeight(random_);
    const uint64_t bytes = runs_->BytesWithObjects(weight);
    const internal::EngineConfig& config = job_.engine().config;
    const uint64_t budget = config.table_bytes() / 2;  // The merge needs the other half.
    if (runs_->share.Set(bytes) <= budget || bytes <= budget / (4 * config.workers())) return;
    const SpanWriter::ScopedPhase encoding(v1::PHASE_ENCODE);
    if (auto file = RunFile::Write(job_, *runs_, weight)) shuffle_->AddFile(std::move(file));
    runs_->Clear();
  }

  Job& job_;
  const v1::Pieces& pieces_;
  const std::shared_ptr<Shuffle> shuffle_;
  const std::shared_ptr<std::atomic<int>> next_block_;
  const std::shared_ptr<Runs> runs_;
  std::minstd_rand random_;
  py::bytes block_;
  std::string_view frames_;  // What is left of `block_`.
  size_t unchecked_ = 0;
};

}  // namespace

void ImportPieces(Job& job, const v1::Pieces& pieces, const std::shared_ptr<Shuffle>& shuffle,
                  bool collects) {
  const auto next_block = std::make_shared<std::atomic<int>>(0);
  for (size_t i = std::min<size_t>(pieces.blocks_size(), job.engine().config.workers()); i > 0;
       --i) {
    const auto importer = std::make_shared<Importer>(job, pieces, shuffle, collects, next_block);
    job.Spawn([importer](Worker& worker) { return importer->Work(worker); });
  }
}

}  // namespace treadle::engine
